#include "compression/kernels/kernels.h"

#include <cmath>

#include "compression/kernels/halves.h"
#include "compression/kernels/nonzeros.h"
#include "core/float16.h"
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

template <typename Half>
void ExpectExactHalves(DType dtype, Narrowing how) {
  std::vector<uint16_t> finite;
  for (uint32_t bits = 0; bits < 65536; ++bits) {
    const Half half{static_cast<uint16_t>(bits)};
    ASSERT_EQ(AreFiniteHalves(dtype, BytesOf(half)), std::isfinite(half.ToFloat()));
    if (std::isfinite(half.ToFloat())) finite.push_back(half.bits);
  }
  const std::string unaligned = " " + std::string(AsText(std::as_bytes(std::span(finite))));
  std::vector<float> widened(finite.size());
  WidenHalves(dtype, AsBytes(unaligned).subspan(1), widened);

  std::vector<float> values = {1e-45F, 1e38F, -1e38F};
  for (size_t i = 0; i < finite.size(); ++i) {
    ASSERT_EQ(std::bit_cast<uint32_t>(widened[i]),
              std::bit_cast<uint32_t>(Half{finite[i]}.ToFloat()));
    const float tie = widened[i] / 2 + widened[i > 0 ? i - 1 : 0] / 2;
    values.insert(values.end(),
                  {widened[i], std::nextafter(tie, 0.0F), tie, std::nextafter(tie, 2 * tie)});
  }
  std::vector<uint16_t> narrowed(values.size());
  Narrow(values, how, std::as_writable_bytes(std::span(narrowed)));
  for (size_t i = 0; i < values.size(); ++i) ASSERT_EQ(narrowed[i], Half::Nearest(values[i]).bits);
}

TEST(Kernels, ConvertEveryHalfAndEveryTieBetweenTwoAlikeOnAllTargets) {
  OnEveryTarget([] {
    ExpectExactHalves<Float16>(DType::kF16, Narrowing::kF16);
    ExpectExactHalves<BFloat16>(DType::kBF16, Narrowing::kBF16);
  });
}

void ExpectPlainNonzeros(const std::vector<float>& values, float threshold, float per_step) {
  constexpr float kCentre = 0.25F;
  const auto found = std::make_unique<Nonzeros>();
  found->Find(values, {kCentre, std::span(&threshold, 1), per_step, 0.38F});
  rans::ClassCounts gaps{};
  rans::ClassCounts levels{};
  uint32_t count = 0;
  for (uint32_t i = 0, next = 0; i < values.size(); ++i) {
    const float distance = std::abs(values[i] - kCentre);
    if (distance < threshold) continue;
    const uint32_t level = std::max(static_cast<uint32_t>(distance * per_step + 0.38F), 1U);
    ASSERT_EQ(found->gap(count), i - next);
    ASSERT_EQ(found->levels[count++], level - 1);
    ++gaps[rans::ClassOf(i - next)];
    ++levels[rans::ClassOf(level - 1)];
    next = i + 1;
  }
  EXPECT_EQ(found->count, count);
  EXPECT_EQ(found->gap_counts, gaps);
  EXPECT_EQ(found->level_counts, levels);
}

TEST(Kernels, FindTheNonzerosOfThePlainLoopAtEveryDensity) {
  OnEveryTarget([] {
    for (const size_t count : {size_t{1}, size_t{64}, size_t{1001}, kChunkElements}) {
      for (const float threshold : {0.0F, 1.0F, 3.5F, 100.0F})
        ExpectPlainNonzeros(Gaussian(count, count), threshold, threshold == 0 ? 1e6F : 2);
    }
  });
}

TEST(Kernels, TheCodersReciprocalsDivideExactly) {
  for (uint32_t rare = 0; rare <= 3000; ++rare) {
    const rans::EncodingTable table({3000, rare});
    for (const rans::EncodingTable::Entry& entry :
         std::span(table.entries).first(rare > 0 ? 2 : 1)) {
      const uint64_t end = uint64_t{entry.frequency} << (63 - rans::kPrecisionBits);
      for (const uint64_t state : {end - 1, end - entry.frequency, rans::kStateFloor})
        ASSERT_EQ(entry.Divide(state), state / entry.frequency);
    }
  }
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
