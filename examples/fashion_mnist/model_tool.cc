// Makes the example's first model, and scores models on the test set.

#include <cstdio>
#include <exception>
#include <stdexcept>
#include <string>
#include <vector>

#include "dataset.h"
#include "fedpress/safetensors.h"
#include "network.h"

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.size() == 3 && arguments[0] == "new") {
    const fedpress::Status written =
        fedpress::WriteSafetensors(fashion::RandomModel(std::stoull(arguments[2])), arguments[1]);
    if (!written.ok()) throw std::runtime_error(written.message());
  } else if (arguments.size() == 2 && arguments[0] == "accuracy") {
    fedpress::Model model = *fedpress::ReadSafetensors(arguments[1]);
    std::printf("%.2f\n", 100 * fashion::Accuracy(model, fashion::LoadTestSet()));
  } else {
    std::fputs("usage: fashion_model new FILE SEED | fashion_model accuracy FILE\n", stderr);
    return 2;
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "fashion_model: %s\n", error.what());
  return 1;
}
