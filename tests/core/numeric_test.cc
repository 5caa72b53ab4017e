#include "core/numeric.h"

#include <bit>
#include <cmath>
#include <limits>

#include "core/float16.h"
#include "tests/support/support.h"

namespace fedpress {
namespace {

using testing::ElementsAre;

#ifdef __aarch64__
using CompilersHalf = __fp16;
#else
using CompilersHalf = _Float16;
#endif

TEST(Float16, AgreesWithTheCompilersOwnType) {
  for (uint32_t bits = 0; bits < 0x10000; ++bits) {
    const auto expected =
        static_cast<float>(std::bit_cast<CompilersHalf>(static_cast<uint16_t>(bits)));
    const float actual = Float16{static_cast<uint16_t>(bits)}.ToFloat();
    ASSERT_TRUE(std::isnan(expected) ? std::isnan(actual) : SameBits<float>({actual}, {expected}));
  }
  // Every tie, with its neighbours on both sides.
  for (uint64_t tie = 0x1000; tie < 0x100000000; tie += 0x1000) {
    for (const uint64_t bits : {tie - 1, tie, tie + 1}) {
      const auto value = std::bit_cast<float>(static_cast<uint32_t>(bits));
      const Float16 actual = Float16::Nearest(value);
      ASSERT_TRUE(std::isnan(value) ? std::isnan(actual.ToFloat())
                                    : actual.bits == std::bit_cast<uint16_t>(CompilersHalf(value)))
          << value;
    }
  }
}

TEST(BFloat16, RoundsToNearestEvenAndKeepsNaN) {
  const auto round = [](uint32_t bits) {
    return BFloat16::Nearest(std::bit_cast<float>(bits)).bits;
  };
  EXPECT_EQ(round(0x3f807fff), 0x3f80);
  EXPECT_EQ(round(0x3f808000), 0x3f80);
  EXPECT_EQ(round(0x3f808001), 0x3f81);
  EXPECT_EQ(round(0xbf818000), 0xbf82);
  EXPECT_TRUE(std::isnan(BFloat16{round(0x7f800001)}.ToFloat()));
}

TEST(Convert, SaturatesInsteadOfOverflowing) {
  EXPECT_THAT(AsDoubles(FloatTensor(DType::kF16, {3}, {1e6, -65520, 0.5})),
              ElementsAre(65504, -65504, 0.5));
  EXPECT_THAT(AsDoubles(FloatTensor(DType::kBF16, {}, {3.4e38F})), ElementsAre(BFloat16::kMax));
}

TEST(CheckFinite, NamesWhatItFound) {
  const auto check = [](double value, DType range) {
    std::vector<double> values(1000, 1);
    values.back() = value;
    return CheckFinite(DType::kF64, std::as_bytes(std::span(values)), range);
  };
  EXPECT_OK(check(-65504, DType::kF16));
  EXPECT_FAILS(check(70000, DType::kF16), "70000", "F16");
  EXPECT_FAILS(check(NAN, DType::kF64), "NaN");
  EXPECT_FAILS(check(-INFINITY, DType::kF64), "infinity");
}

TEST(KeepMaximum, ComparesInTheTensorsOwnType) {
  Tensor signed_values = MakeTensor<int8_t>({2}, {-1, 5});
  KeepMaximum(DType::kI8, MakeTensor<int8_t>({2}, {1, -128}).bytes(), signed_values.bytes());
  EXPECT_THAT(signed_values.values<int8_t>(), ElementsAre(1, 5));
  Tensor large = MakeTensor<uint64_t>({}, {1});
  KeepMaximum(DType::kU64, MakeTensor<uint64_t>({}, {UINT64_MAX}).bytes(), large.bytes());
  EXPECT_EQ(large.values<uint64_t>()[0], UINT64_MAX);
}

TEST(TensorType, CountsScalarsAndEmptyTensorsAndRefusesAbsurdShapes) {
  EXPECT_EQ(TensorType::Of(DType::kI64, {})->bytes(), 8);
  EXPECT_EQ(TensorType::Of(DType::kF32, {3, 0, 5})->elements(), 0);
  EXPECT_FAILS(TensorType::Of(DType::kF32, {2, -1}), "negative");
  EXPECT_FAILS(TensorType::Of(DType::kF32, {1LL << 32, 1LL << 32}), "2^48");
  EXPECT_FAILS(TensorType::Of(DType::kF32, Shape(33, 1)), "32 axes");
}

TEST(Tensor, BorrowsMemoryButCopiesOwnTheirs) {
  std::vector<float> memory = {1, 2};
  Tensor borrowed = *Tensor::Borrow({2}, std::span(memory));
  const Tensor copy = borrowed;
  borrowed.values<float>()[0] = 7;
  EXPECT_EQ(memory[0], 7);
  EXPECT_EQ(copy.values<float>()[0], 1);
  EXPECT_THROW(copy.values<int32_t>(), std::logic_error);
  EXPECT_FAILS(Tensor::Borrow({3}, std::span(memory)), "12 bytes, got 8");
}

}  // namespace
}  // namespace fedpress
