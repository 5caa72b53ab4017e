// `quant:block=auto`.

#include <algorithm>
#include <cmath>

#include "compression/codecs/quant_groups.h"
#include "tests/support/codec_support.h"

namespace fedpress {
namespace {

constexpr const char* kChoosing = "quant:block=auto";

double BitsPerValue(const RoundTrip& trip) {
  return 8.0 * static_cast<double>(trip.bytes) / static_cast<double>(trip.decoded.size());
}

// Over the values that are smaller than `limit`.
double ErrorBelow(float limit, const std::vector<float>& values, const RoundTrip& trip) {
  double error = 0;
  double norm = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    if (std::abs(values[i]) >= limit) continue;
    error += std::pow(trip.decoded[i] - values[i], 2);
    norm += std::pow(values[i], 2);
  }
  return error / norm;
}

QuantGroups::Kind GroupingOf(const std::string& payload) {
  return static_cast<QuantGroups::Kind>(payload.at(1));
}

TEST(QuantChoice, GivesGaussianValuesTheBytesOfPlainQuant) {
  for (const size_t count : {1024, 3000, 40'000, 200'000, 2'000'000}) {
    for (uint64_t seed = 0; seed < (count < 100'000 ? 20 : 1); ++seed) {
      const std::vector<float> values = Gaussian(count, seed, 0.02F);
      EXPECT_TRUE(RoundTrip::Of(kChoosing, values)->chunks ==
                  RoundTrip::Of("quant", values)->chunks)
          << count << " values, seed " << seed;
    }
  }
}

// This outlier is nearly all of the norm, so over all values even plain `quant` has a tiny error.
TEST(QuantChoice, SeesOrdinaryValuesBehindAnOutlierThatOutweighsThem) {
  std::vector<float> values = Gaussian(4096, 1);
  values[100] = 1e6;
  const RoundTrip trip = *RoundTrip::Of(kChoosing, values);
  for (size_t i = 128; i < values.size(); ++i) ASSERT_NEAR(trip.decoded[i], values[i], 0.02);
}

TEST(QuantChoice, SpendsMostOnTheChunkThatHasTheOutlier) {
  std::vector<float> values = Gaussian(3 * kChunkElements + 1000, 1);
  values[kChunkElements + 5] = 200;
  const RoundTrip trip = *RoundTrip::Of(kChoosing, values);
  EXPECT_LT(ErrorBelow(10, values, trip), 1e-4);
  EXPECT_GT(ErrorBelow(10, values, *RoundTrip::Of("quant", values)), 0.01);
  EXPECT_LT(trip.chunks[0].size(), 1.07 * kChunkElements);
  EXPECT_GT(trip.chunks[1].size(), 1.12 * kChunkElements);
}

TEST(QuantChoice, TakesColumnsIfTheyDifferInScale) {
  constexpr int64_t kRows = 256;
  constexpr int64_t kColumns = 771;  // So that chunks begin within a row.
  std::vector<float> values = Gaussian(kRows * kColumns, 1);
  for (size_t i = 0; i < values.size(); ++i) {
    if (i % kColumns % 50 == 0) values[i] = 300 + 20 * values[i];
    if (i % kColumns == 7) values[i] = i % 2 == 0 ? 0.0F : -0.0F;
  }
  const RoundTrip trip = *RoundTrip::Of(kChoosing, values, {kRows, kColumns});
  EXPECT_EQ(GroupingOf(trip.chunks[1]), QuantGroups::Kind::kAxis);
  EXPECT_EQ(GroupingOf(trip.chunks[3]), QuantGroups::Kind::kBlock);  // It has under two rows.
  for (size_t i = 0; i < 3 * kChunkElements; ++i)
    ASSERT_NEAR(trip.decoded[i], values[i], values[i] < 10 ? 0.02 : 0.4);
  OnEveryTarget([&] {
    const RoundTrip again = *RoundTrip::Of(kChoosing, values, {kRows, kColumns});
    EXPECT_TRUE(again.chunks == trip.chunks && SameBits(again.decoded, trip.decoded));
  });
}

TEST(QuantChoice, NeverSpendsMoreThanABitOnBounds) {
  for (const Shape& shape : std::vector<Shape>{
           {128, 1024}, {100, 1025}, {2, 4096}, {4096, 2}, {64, 32, 3, 3}, {8, 9, 100}, {70'001}}) {
    std::vector<float> values = Gaussian(*CountElements(shape), 1);
    for (size_t i = 0; i < values.size(); ++i)
      values[i] *= std::pow(values[i], 4.0F) * static_cast<float>(1 + i % shape.back() % 7 * 10);
    EXPECT_LT(BitsPerValue(*RoundTrip::Of(kChoosing, values, shape)), 9.02) << ShapeText(shape);
  }
}

TEST(QuantChoice, IsNamedInTheErrorForAWrongBlock) {
  EXPECT_FAILS(ParseCodecSpec("quant:block=automatic", {}), "whole number", "block=auto");
  EXPECT_FAILS(ParseCodecSpec("quant:block=auto,axis=0", {}), "not both");
}

}  // namespace
}  // namespace fedpress
