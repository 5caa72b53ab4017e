#include <cmath>
#include <limits>
#include <numeric>

#include "core/hash.h"
#include "tests/support/codec_support.h"
#include "tests/support/vectors.h"

namespace fedpress {
namespace {

using testing::ElementsAre;

// At 8 bits, a chunk ends with one code for each value.
std::vector<int> CodesOf(const RoundTrip& trip) {
  const auto codes = As<int8_t>(AsBytes(trip.chunks.at(0)).last(trip.decoded.size()));
  return {codes.begin(), codes.end()};
}

TEST(Quant, RoundsTiesAwayFromTheMiddleAsMindSporeDoes) {
  const RoundTrip trip = *RoundTrip::Of("quant", {0, 255, 0.5, 1.5, 127.5, 128.5});
  EXPECT_THAT(CodesOf(trip), ElementsAre(-128, 127, -128, -127, -1, 1));
  EXPECT_THAT(trip.decoded, ElementsAre(0, 255, 0, 1, 127, 129));
}

TEST(Quant, MatchesTheReferenceVectorsOnEveryTarget) {
  const nlohmann::json cases = VectorCases("quant_minmax_int8");
  if (cases.empty()) GTEST_SKIP() << "FEDPRESS_REFERENCE_DIR is not set";
  OnEveryTarget([&] {
    for (const nlohmann::json& vector : cases) {
      SCOPED_TRACE(vector.at("name").get<std::string>());
      const Result<RoundTrip> trip = RoundTrip::Of("quant", FloatsFrom(vector.at("input")));
      EXPECT_EQ(trip.ok(), vector.at("class") != "undefined");
      if (vector.at("class") != "normal" || !vector.at("ok")) continue;
      EXPECT_EQ(CodesOf(*trip), vector.at("codes").get<std::vector<int>>());
      EXPECT_TRUE(SameBits(trip->decoded, FloatsFrom(vector.at("decoded"))));
    }
  });
}

TEST(Quant, HasTrueBoundsForHugeValues) {
  const RoundTrip trip = *RoundTrip::Of("quant", {2e10, 3e10});
  EXPECT_THAT(CodesOf(trip), ElementsAre(-128, 127));
  EXPECT_EQ(trip.decoded[0], 2e10F);
}

TEST(Quant, PacksItsCodesAtEveryWidth) {
  for (int bits = 1; bits <= 8; ++bits) {
    std::vector<float> levels(1003);
    for (size_t i = 0; i < levels.size(); ++i) levels[i] = static_cast<float>(i * 7 % (1 << bits));
    const RoundTrip trip = *RoundTrip::Of(fmt::format("quant:bits={}", bits), levels);
    EXPECT_EQ(trip.decoded, levels);
    EXPECT_EQ(trip.bytes, 16 + (1003 * bits + 7) / 8);
  }
}

TEST(Quant, GivesEachChannelItsOwnBounds) {
  const std::vector<float> values = {0, 1, 3, 0, 100, 300};
  EXPECT_EQ(RoundTrip::Of("quant:bits=2,axis=0", values, {2, 3})->decoded, values);
  EXPECT_EQ(RoundTrip::Of("quant:bits=1,axis=1", values, {2, 3})->decoded, values);
  EXPECT_NE(RoundTrip::Of("quant:bits=2", values, {2, 3})->decoded, values);
}

TEST(Quant, StochasticRoundingIsUnbiasedAndNeedsNoResidual) {
  std::vector<float> values(100'000, 0.3F);
  values[0] = 0;
  values[1] = 7;
  const RoundTrip trip = *RoundTrip::Of("quant:bits=3,round=stochastic", values);
  EXPECT_NEAR(std::accumulate(trip.decoded.begin() + 2, trip.decoded.end(), 0.0) / 99'998, 0.3,
              0.005);
  EXPECT_FALSE(trip.spec.NeedsErrorFeedback());
  EXPECT_NE(RoundTrip::Of(trip.spec.text, values, {}, /*seed=*/2)->decoded, trip.decoded);
}

// The receiver derives the step from the bounds, so each scale and balance rounds differently.
TEST(Quant, KeepsZeroExactIfAskedTo) {
  for (uint64_t trial = 0; trial < 20'000; ++trial) {
    const auto draw = [&](uint64_t i) { return RandomBits(trial, i); };
    const int exponent = static_cast<int>(draw(0) % 100) - 70;
    const auto magnitude = [&](uint64_t i) {
      return std::ldexp(static_cast<float>(draw(i) % (1 << 24)),
                        exponent - static_cast<int>(draw(i + 1) % 12));
    };
    const std::vector<float> values = {0, -magnitude(1), trial % 7 == 0 ? -0.0F : magnitude(3)};
    const Result<RoundTrip> trip =
        RoundTrip::Of(fmt::format("quant:zero=exact,bits={}", 2 + draw(5) % 7), values);
    ASSERT_OK(trip.status());
    ASSERT_EQ(trip->decoded[0], 0) << values[1] << " to " << values[2];
    for (size_t i = 1; i < values.size(); ++i)
      ASSERT_NEAR(trip->decoded[i], values[i], trip->error_bound);
  }
}

TEST(Quant, PaysUnderOnePercentOfItsStepForAnExactZero) {
  std::vector<float> values = Gaussian(5000, 1);
  values[0] = 0;
  const RoundTrip plain = *RoundTrip::Of("quant", values);
  const RoundTrip exact = *RoundTrip::Of("quant:zero=exact", values);
  EXPECT_NE(plain.decoded[0], 0);
  EXPECT_EQ(exact.bytes, plain.bytes);
  EXPECT_LT(exact.error_bound, 1.01 * plain.error_bound);
  for (const char* groups : {"axis=0", "axis=1", "block=8", "block=auto"}) {
    const std::string spec = fmt::format("quant:zero=exact,{}", groups);
    EXPECT_EQ(RoundTrip::Of(spec, values, {50, 100})->decoded[0], 0) << spec;
  }
  EXPECT_FAILS(RoundTrip::Of("quant:zero=exact,round=stochastic", values), "round=nearest");
  EXPECT_FAILS(RoundTrip::Of("quant:zero=exact,bits=1", values), "2 bits or more");
}

TEST(Quant, RefusesWhatItCannotRepresent) {
  constexpr float kMax = std::numeric_limits<float>::max();
  EXPECT_FAILS(RoundTrip::Of("quant", {0, NAN, 1}), "NaN");
  EXPECT_FAILS(RoundTrip::Of("quant", {0, -INFINITY}), "infinity");
  EXPECT_FAILS(RoundTrip::Of("quant", {-kMax, kMax}), "cannot quantize");
}

}  // namespace
}  // namespace fedpress
