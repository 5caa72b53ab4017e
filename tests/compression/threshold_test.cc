#include <algorithm>
#include <cmath>

#include "tests/support/codec_support.h"
#include "tests/support/vectors.h"

namespace fedpress {
namespace {

using testing::ElementsAre;

std::vector<int32_t> WordsOf(const RoundTrip& trip) {
  const auto words = As<int32_t>(AsBytes(trip.chunks.at(0)));
  return {words.begin(), words.end()};
}

float ThresholdOf(const RoundTrip& trip) { return std::bit_cast<float>(WordsOf(trip).at(2)); }

Result<std::vector<double>> AddTo(std::vector<double> sum, const std::vector<int32_t>& words) {
  const Chunk chunk{.count = sum.size()};
  RETURN_IF_ERROR(CodecRegistry()
                      .Find("threshold")
                      ->Accumulate(chunk, std::as_bytes(std::span(words)), 1, sum));
  return sum;
}

constexpr int32_t kHalf = 1056964608;  // The bits of 0.5.

TEST(Threshold, HasDeeplearning4jsLayout) {
  const RoundTrip trip = *RoundTrip::Of("threshold:value=0.5,form=sparse", {1.5, 2.5, -3.5});
  EXPECT_THAT(WordsOf(trip), ElementsAre(3, 3, kHalf, 0, 1, 2, -3));
  EXPECT_THAT(trip.decoded, ElementsAre(0.5, 0.5, -0.5));
}

TEST(Threshold, ChecksEveryIndexAndTheLength) {
  EXPECT_THAT(*AddTo({1, 1, 1}, {2, 3, kHalf, 0, 1, -3}), ElementsAre(1.5, 1, 0.5));
  for (const int32_t bad : {0, 1, -1, 4, -4, INT32_MIN}) {
    EXPECT_FAILS(AddTo({1, 1, 1}, {2, 3, kHalf, 0, 1, bad}), "index") << bad;
  }
  EXPECT_FAILS(AddTo({1, 1}, {2, 3, kHalf, 0, 1, 2}), "length of 2, got 3");
  EXPECT_FAILS(AddTo({1, 1, 1}, {9, 3, kHalf, 0, 1, 2}), "bytes");
  EXPECT_FAILS(AddTo({1, 1, 1}, {2, 3, -kHalf, 0, 1, 2}), "threshold");
  EXPECT_FAILS(AddTo({1, 1, 1}, {3, 3, kHalf, 1, 8}), "beyond");
}

TEST(Threshold, TakesTheSmallerFormInEachChunkAndKeepsItsLimitAcrossThem) {
  std::vector<float> values(2 * kChunkElements);
  std::fill_n(values.begin(), 10'000, 1);
  std::fill_n(values.begin() + kChunkElements, 100, -1);
  const RoundTrip trip = *RoundTrip::Of("threshold:value=1,limit=10030", values);
  EXPECT_EQ(trip.chunks[0].size(), 4 * (kChunkElements / 16 + 5));
  EXPECT_EQ(trip.chunks[1].size(), 4 * (30 + 4));
  std::fill_n(values.begin() + kChunkElements + 30, 70, 0);
  EXPECT_TRUE(trip.decoded == values);
}

TEST(Threshold, AdaptsByATwentiethOfAnOctaveUntilTheDensityIsInItsBand) {
  const std::vector<float> values = Gaussian(100'000, 1);
  const auto after_20_updates = [&](const std::string& spec) {
    CodecState state{};
    for (int i = 0; i < 20; ++i) EXPECT_OK(RoundTrip::Of(spec, values, {}, 1, &state));
    return ThresholdOf(*RoundTrip::Of(spec, values, {}, 1, &state));
  };
  EXPECT_FLOAT_EQ(after_20_updates("threshold:start=0.1"), 0.2F);
  EXPECT_FLOAT_EQ(after_20_updates("threshold:start=100"), 50);
  EXPECT_FLOAT_EQ(after_20_updates("threshold:start=2.8"), 2.8F);
  EXPECT_FLOAT_EQ(after_20_updates("threshold:value=0.1"), 0.1F);
  EXPECT_EQ(std::ranges::count(RoundTrip::Of("threshold", values)->decoded, 0), 99'000);
}

TEST(Threshold, ClipsTheResidualEveryFifthUpdateThatSendsSomething) {
  CodecState state{};
  std::vector<double> limits;
  for (int update = 0; update <= 10; ++update) {
    const float value = update == 10 ? 0 : 9;
    limits.push_back(
        RoundTrip::Of("threshold:value=2", {value, value}, {}, 1, &state)->residual_limit);
  }
  EXPECT_EQ(limits[5], 10);
  EXPECT_EQ(std::ranges::count(limits, INFINITY), 10);
}

TEST(Threshold, MatchesTheReferenceVectors) {
  if (VectorCases("threshold").empty()) GTEST_SKIP() << "FEDPRESS_REFERENCE_DIR is not set";
  for (const std::string form : {"sparse", "bitmap"}) {
    for (const nlohmann::json& vector : VectorCases(form == "sparse" ? "threshold" : "bitmap")) {
      SCOPED_TRACE(form + " " + vector.at("name").get<std::string>());
      std::string spec =
          fmt::format("threshold:form={},value={}", form, FloatFrom(vector.at("threshold")));
      if (vector.contains("boundary") && !vector.at("boundary").is_null())
        spec += ",limit=" + vector.at("boundary").dump();
      const auto words = vector.at("encoded").get<std::vector<int32_t>>();
      std::vector<float> residual = FloatsFrom(vector.at("input"));
      const Result<RoundTrip> trip = RoundTrip::Of(spec, residual);
      if (vector.at("name") == "nan_inf") {  // Which no codec of ours takes.
        EXPECT_FAILS(trip, "finite");
        continue;
      }
      EXPECT_EQ(WordsOf(*trip), words);
      for (size_t i = 0; i < residual.size(); ++i) residual[i] -= trip->decoded[i];
      EXPECT_TRUE(SameBits(residual, FloatsFrom(vector.at("residual"))));
      if (form == "bitmap") {
        EXPECT_TRUE(SameBits(trip->decoded, FloatsFrom(vector.at("decoded_onto_zeros"))));
      } else if (vector.contains("decode_base")) {
        const std::vector<float> base = FloatsFrom(vector.at("decode_base"));
        const std::vector<double> sum = *AddTo({base.begin(), base.end()}, words);
        EXPECT_TRUE(SameBits({sum.begin(), sum.end()}, FloatsFrom(vector.at("decode_result"))));
      }
    }
  }
}

}  // namespace
}  // namespace fedpress
