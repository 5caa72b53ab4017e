#include "compression/kernels/kernels.h"

#include <cmath>

#include "tests/support/codec_support.h"
#include "tests/support/scalar_quant.h"

namespace fedpress::kernels {
namespace {

void ExpectScalarResults(const std::vector<float>& values, int bits) {
  constexpr double kWeight = 6417;
  const Bounds bounds = MinMax(values);
  ASSERT_EQ(bounds.low, scalar::MinMax(values).low);
  ASSERT_EQ(bounds.high, scalar::MinMax(values).high);

  const QuantGrid grid = QuantGrid::Spanning(bounds, bits);
  std::vector<int8_t> codes(values.size());
  std::vector<int8_t> expected_codes(values.size());
  Quantize(values, grid, codes);
  scalar::Quantize(values, grid, expected_codes);
  ASSERT_EQ(codes, expected_codes);

  std::vector<float> decoded(values.size());
  std::vector<double> sum(values.size(), 0.1);
  Dequantize(codes, grid, decoded);
  AddDequantized(codes, grid, kWeight, sum);
  const std::string unaligned = " " + std::string(AsText(std::as_bytes(std::span(values))));
  AddScaled(AsBytes(unaligned).subspan(1), 1 / kWeight, sum);
  for (size_t i = 0; i < values.size(); ++i) {
    ASSERT_EQ(decoded[i], scalar::Dequantize(codes[i], grid));
    ASSERT_EQ(sum[i], 0.1 + kWeight * decoded[i] + 1 / kWeight * values[i]);
  }
}

TEST(Kernels, GiveTheBitsOfThePlainLoopsAtEveryLengthAndScale) {
  OnEveryTarget([] {
    for (size_t count = 1; count < 140; ++count) {
      const auto deviation = static_cast<float>(std::pow(10.0, static_cast<int>(count % 30) - 15));
      ExpectScalarResults(Gaussian(count, count, deviation), static_cast<int>(count % 8) + 1);
    }
    ExpectScalarResults(Gaussian(200'000, 1), 8);
  });
}

TEST(Kernels, RoundEveryTieAndItsNeighboursLikeThePlainLoop) {
  std::vector<float> values = {0, 255};
  for (int level = 0; level < 255; ++level) {
    const float tie = static_cast<float>(level) + 0.5F;
    values.insert(values.end(), {std::nextafter(tie, 0.0F), tie, std::nextafter(tie, 255.0F)});
  }
  OnEveryTarget([&] { ExpectScalarResults(values, 8); });
}

TEST(Kernels, MinMaxHidesNoNaNAndOrdersTheZeros) {
  OnEveryTarget([] {
    for (size_t place = 0; place < 70; ++place) {
      std::vector<float> values(70, 0.0F);
      values[place] = NAN;
      EXPECT_TRUE(std::isnan(MinMax(values).high));
      values[place] = -NAN;
      EXPECT_TRUE(std::isnan(MinMax(values).low));
      values[place] = -0.0F;
      EXPECT_TRUE(std::signbit(MinMax(values).low) && !std::signbit(MinMax(values).high));
    }
  });
}

}  // namespace
}  // namespace fedpress::kernels
