// Matchers and small builders that many tests share.

#ifndef FEDPRESS_TESTS_SUPPORT_SUPPORT_H_
#define FEDPRESS_TESTS_SUPPORT_SUPPORT_H_

#include <cstring>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "core/file.h"
#include "fedpress/tensor.h"

namespace fedpress {

void PrintTo(const Status& status, std::ostream* out);

template <typename T>
void PrintTo(const Result<T>& result, std::ostream* out) {
  PrintTo(result.status(), out);
}

inline Status StatusOf(Status status) { return status; }

template <typename T>
const Status& StatusOf(const Result<T>& result) {
  return result.status();
}

// Succeeds for a failure whose message has every one of `parts`.
testing::AssertionResult FailsWithAll(const Status& status, const std::vector<std::string>& parts);
testing::AssertionResult Succeeds(const Status& status);

#define EXPECT_OK(outcome) EXPECT_TRUE(Succeeds(StatusOf(outcome)))
#define ASSERT_OK(outcome) ASSERT_TRUE(Succeeds(StatusOf(outcome)))
#define EXPECT_FAILS(outcome, ...) EXPECT_TRUE(FailsWithAll(StatusOf(outcome), {__VA_ARGS__}))

class TempDir {
 public:
  TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;
  ~TempDir() { Discard(path_); }

  const Path& path() const { return path_; }
  Path operator/(const std::string& name) const { return path_ / name; }
  Path Write(const std::string& name, std::string_view contents) const;

 private:
  Path path_;
};

template <typename T>
Tensor MakeTensor(Shape shape, std::vector<T> values) {
  const auto borrowed = Tensor::Borrow(std::move(shape), std::span(values));
  return *borrowed;  // A copy, which owns its data.
}

// Each value is rounded to the floating dtype.
Tensor FloatTensor(DType dtype, Shape shape, const std::vector<float>& values);

std::vector<float> Gaussian(size_t count, uint64_t seed, float deviation = 1);
std::vector<double> AsDoubles(const Tensor& tensor);

template <typename T>
bool SameBits(const std::vector<T>& a, const std::vector<T>& b) {
  return a.size() == b.size() &&
         (a.empty() || std::memcmp(a.data(), b.data(), a.size() * sizeof(T)) == 0);
}

// Names, types and bytes.
testing::AssertionResult SameTensors(const Model& actual, const Model& expected);

// A file under $FEDPRESS_REFERENCE_DIR; nothing if that is not set, and the test should skip.
std::optional<Path> ReferenceFile(const std::string& name);

}  // namespace fedpress

#endif  // FEDPRESS_TESTS_SUPPORT_SUPPORT_H_
