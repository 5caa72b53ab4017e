// Decodes and encodes files, and prints the vector instructions that the kernels have used.
//
// usage: golden [decode IN OUT | SPEC DTYPE ROWS IN OUT]...

#include <cstddef>
#include <cstdio>
#include <string>
#include <vector>

#include <hwy/targets.h>

#include "fedpress/encoded_tensor.h"

namespace {

std::vector<std::byte> Read(const char* path) {
  std::vector<std::byte> bytes(4 << 20);
  std::FILE* file = std::fopen(path, "rb");
  if (file == nullptr) return {};
  bytes.resize(std::fread(bytes.data(), 1, bytes.size(), file));
  std::fclose(file);
  return bytes;
}

void Write(std::span<const std::byte> bytes, const char* path) {
  std::FILE* file = std::fopen(path, "wb");
  if (file == nullptr) return;
  std::fwrite(bytes.data(), 1, bytes.size(), file);
  std::fclose(file);
}

}  // namespace

int main(int /*argc*/, char** argv) try {
  using fedpress::EncodedTensor;
  for (char** next = argv + 1; *next != nullptr;) {
    const std::string spec = *next++;
    if (spec == "decode") {
      const EncodedTensor encoded = *EncodedTensor::Parse(Read(*next++));
      Write(encoded.Decode()->bytes(), *next++);
      continue;
    }
    const std::string dtype = *next++;
    const int64_t rows = std::stoll(*next++);
    std::vector<std::byte> bytes = Read(*next++);
    const int64_t columns =
        std::ssize(bytes) / rows / (std::stoi(dtype.substr(dtype.size() - 2)) / 8);
    const auto type = *fedpress::TensorType::Named(dtype, {rows, columns}, bytes.size());
    const auto tensor = *fedpress::Tensor::Borrow(type, bytes);
    Write(EncodedTensor::Encode(tensor, spec, {.seed = 7})->bytes(), *next++);
  }
  std::puts(hwy::TargetName(hwy::SupportedAndGeneratedTargets().front()));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
