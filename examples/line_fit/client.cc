// Fits y = slope * x + offset to this site's points. The job's model is one F32[2] tensor, "line".

#include "fedpress/client.h"

#include <exception>
#include <iostream>

int main(int argc, char** argv) try {
  fedpress::Client client =
      *fedpress::Client::Create(*fedpress::ReadCredentials(argc > 1 ? argv[1] : "site.toml"));
  while (std::optional<fedpress::Task> task = *client.NextTask()) {
    fedpress::Model weights = *task->Fetch();
    const std::span<float> line = weights.tensors.at("line").values<float>();
    const auto rate = static_cast<float>(*task->config().Number("learning_rate"));
    for (const auto& [x, y] : {std::pair{0.5F, 2.0F}, {-2.0F, -3.0F}}) {
      const float error = line[0] * x + line[1] - y;
      line[0] -= rate * error * x;
      line[1] -= rate * error;
    }
    const fedpress::Receipt receipt = *task->Submit(weights, {.examples = 2});
    if (!receipt.accepted) std::cout << receipt.reason << '\n';
  }
  return 0;
} catch (const std::exception& error) {  // Dereferencing a failed Result throws its message.
  std::cerr << error.what() << '\n';
  return 1;
}
