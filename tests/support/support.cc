#include "tests/support/support.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <random>

#include "core/hash.h"
#include "core/numeric.h"

namespace fedpress {

void PrintTo(const Status& status, std::ostream* out) {
  *out << (status.ok() ? "OK" : status.message());
}

testing::AssertionResult Succeeds(const Status& status) {
  return testing::AssertionResult(status.ok()) << status.message();
}

testing::AssertionResult FailsWithAll(const Status& status, const std::vector<std::string>& parts) {
  if (status.ok()) return testing::AssertionFailure() << "it succeeded";
  for (const std::string& part : parts) {
    if (status.message().find(part) == std::string::npos) {
      return testing::AssertionFailure()
             << "<" << part << "> is not in <" << status.message() << ">";
    }
  }
  return testing::AssertionSuccess();
}

TempDir::TempDir() : path_(Path(testing::TempDir()) / ("fedpress-" + std::to_string(RandomId()))) {
  create_directories(path_);
}

Path TempDir::Write(const std::string& name, std::string_view contents) const {
  std::ofstream(path_ / name, std::ios::binary) << contents;
  return path_ / name;
}

Tensor FloatTensor(DType dtype, Shape shape, const std::vector<float>& values) {
  Tensor tensor(*TensorType::Of(dtype, std::move(shape)));
  EXPECT_EQ(tensor.type().elements(), values.size());
  Convert(DType::kF32, std::as_bytes(std::span(values)), dtype, tensor.bytes());
  return tensor;
}

std::vector<float> Gaussian(size_t count, uint64_t seed, float deviation) {
  // A sum of four uniform numbers. Unlike the standard's distributions it is the same everywhere,
  // which golden bytes need.
  std::mt19937_64 random(seed);
  std::vector<float> values(count);
  for (float& value : values) {
    const uint64_t bits = random();
    const uint64_t sum =
        (bits & 0xffff) + (bits >> 16 & 0xffff) + (bits >> 32 & 0xffff) + (bits >> 48);
    value = (static_cast<float>(sum) - 131070) / 37837 * deviation;
  }
  return values;
}

std::vector<double> AsDoubles(const Tensor& tensor) {
  std::vector<double> values(tensor.type().elements());
  Convert(tensor.type().dtype(), tensor.bytes(), DType::kF64,
          std::as_writable_bytes(std::span(values)));
  return values;
}

testing::AssertionResult SameTensors(const Model& actual, const Model& expected) {
  for (const auto& [name, tensor] : expected.tensors) {
    const auto found = actual.tensors.find(name);
    if (found == actual.tensors.end()) return testing::AssertionFailure() << name << " is missing";
    if (found->second.type() != tensor.type()) {
      return testing::AssertionFailure() << name << " is " << found->second.type().ToString();
    }
    if (AsText(found->second.bytes()) != AsText(tensor.bytes())) {
      return testing::AssertionFailure() << name << " has other bytes";
    }
  }
  return testing::AssertionResult(actual.tensors.size() == expected.tensors.size())
         << actual.tensors.size() << " tensors";
}

std::optional<Path> ReferenceFile(const std::string& name) {
  const char* folder = std::getenv("FEDPRESS_REFERENCE_DIR");
  return folder == nullptr ? std::nullopt : std::optional(Path(folder) / name);
}

}  // namespace fedpress
