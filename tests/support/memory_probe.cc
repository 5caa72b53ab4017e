// Trains in its own buffer until the job ends, and prints how far the process's peak memory rose,
// in bytes, beyond what it had before it made the client.
//
// usage: memory_probe SERVER ELEMENTS STATE_DIR

#include <fstream>
#include <iostream>
#include <string>
#include <vector>

#include "fedpress/client.h"

namespace {

// Not getrusage, whose peak starts from that of the parent process.
int64_t Bytes(const std::string& field) {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != field) {
  }
  int64_t kibibytes = 0;
  status >> kibibytes;
  return kibibytes * 1024;
}

}  // namespace

int main(int /*argc*/, char** argv) try {
  std::vector<float> values(std::stoull(argv[2]), 1);
  fedpress::Model weights;
  weights.tensors.emplace("w", *fedpress::Tensor::Borrow({std::ssize(values)}, std::span(values)));
  const int64_t before = Bytes("VmRSS:");

  fedpress::Client client = *fedpress::Client::Create(
      {.server = argv[1], .insecure = true, .name = "probe", .state_dir = argv[3]});
  while (std::optional<fedpress::Task> task = *client.NextTask()) {
    if (!task->FetchInto(weights).ok()) return 1;
    for (size_t i = 0; i < values.size(); ++i)
      values[i] += static_cast<float>(i * i % 1009) * 1e-5F;
    if (!task->Submit(weights, {.examples = 1})->accepted) return 1;
  }
  std::cout << Bytes("VmHWM:") - before << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
