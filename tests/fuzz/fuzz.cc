#include "tests/fuzz/fuzz.h"

#include <algorithm>

#include "core/file.h"

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names.
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  const char* folder = std::getenv("FEDPRESS_FUZZ_SEEDS");
  if (folder == nullptr) return 0;
  int number = 0;
  for (const std::string& seed : fedpress::Seeds()) {
    fedpress::Require(
        fedpress::WriteFile(fedpress::Path(folder) / ("seed-" + std::to_string(number++)), seed)
            .ok());
  }
  std::exit(0);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  fedpress::Buffer aligned(size);  // As a received message or a mapped file is.
  std::ranges::copy(std::as_bytes(std::span(data, size)), aligned.bytes().begin());
  fedpress::Fuzz(aligned.bytes());
  return 0;
}
// NOLINTEND(readability-identifier-naming)
