#include "compression/codecs/low_rank.h"

#include <cmath>
#include <numeric>
#include <random>

#include "compression/kernels/matrix.h"
#include "compression/low_rank/budget.h"
#include "compression/negotiation.h"
#include "core/hash.h"
#include "core/thread_pool.h"
#include "fedpress/encoded_tensor.h"
#include "tests/support/codec_support.h"

namespace fedpress {
namespace {

// Components of falling size, and some noise, as in an update.
std::vector<float> FewDirections(size_t rows, size_t columns, size_t rank, float noise = 0.05F) {
  std::vector<float> left = Gaussian(rows * rank, 1, 1);
  for (size_t i = 0; i < left.size(); ++i) left[i] /= static_cast<float>(1 + i % rank);
  std::vector<float> values(rows * columns);
  kernels::Multiply(left, Gaussian(rank * columns, 2, 1), rank, values);
  const std::vector<float> extra = Gaussian(values.size(), 3, noise);
  for (size_t i = 0; i < values.size(); ++i) values[i] += extra[i];
  return values;
}

double ErrorOf(const std::vector<float>& values, const RoundTrip& trip) {
  double error = 0;
  double norm = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    error += std::pow(double{trip.decoded[i]} - values[i], 2);
    norm += std::pow(values[i], 2);
  }
  return error / norm;
}

low_rank::Source SourceOf(const std::vector<float>& values, const Shape& shape) {
  return {"", *TensorType::Of(DType::kF32, shape), 0,
          [&values](Buffer& /*memory*/) { return std::as_bytes(std::span(values)); }};
}

TEST(MatrixProduct, HasTheBitsOfThePlainLoopOnEveryTarget) {
  for (const auto [rows, depth, columns] :
       {std::array<size_t, 3>{1, 1, 1}, {5, 3, 33}, {4, 64, 32}, {7, 130, 71}}) {
    const std::vector<float> left = Gaussian(rows * depth, 1);
    const std::vector<float> right = Gaussian(depth * columns, 2);
    std::vector<float> expected(rows * columns);
    for (size_t i = 0; i < expected.size(); ++i) {
      for (size_t k = 0; k < depth; ++k)
        expected[i] += left[i / columns * depth + k] * right[k * columns + i % columns];
    }
    OnEveryTarget([&] {
      std::vector<float> product(expected.size(), NAN);
      kernels::Multiply(left, right, depth, product);
      EXPECT_EQ(product, expected);
    });
  }
}

// Sines of different frequencies are orthogonal, so the singular values are known.
TEST(LeadingPairs, FindsKnownSingularValuesOfWideAndTallMatrices) {
  for (const auto [rows, columns] : {std::array<size_t, 2>{90, 200}, {200, 90}}) {
    const auto wave = [](size_t k, size_t i, size_t size) {
      const auto length = static_cast<double>(size + 1);
      return std::sqrt(2 / length) * std::sin(M_PI * static_cast<double>(k * (i + 1)) / length);
    };
    std::vector<float> matrix(rows * columns);
    for (size_t i = 0; i < matrix.size(); ++i) {
      for (size_t k = 1; k <= 50; ++k) {
        matrix[i] += static_cast<float>(wave(k, i / columns, rows) * wave(k, i % columns, columns) /
                                        static_cast<double>(k));
      }
    }
    const auto pairs = low_rank::LeadingPairs(matrix, rows, 1, 32, 1);
    for (size_t k = 0; k < 12; ++k)
      EXPECT_NEAR(pairs.at(k).value * static_cast<float>(k + 1), 1, 2e-3) << k;
  }
}

TEST(LowRank, SplitsAShapeWhereItsSidesAreShortest) {
  const auto rows_of = [](const Shape& shape) { return low_rank::MatrixShape::Of(shape).rows; };
  EXPECT_EQ(rows_of({64, 32, 3, 3}), 64);
  EXPECT_EQ(rows_of({3, 3, 32, 64}), 288);
  EXPECT_EQ(rows_of({1, 197, 768}), 197);
  for (const Shape& shape : {Shape{}, {5000}, {1, 5000}, {2, 200'000}})
    EXPECT_EQ(rows_of(shape), 0);
}

TEST(LowRank, LeavesFarLessErrorThanEntropyWhereThereAreFewDirections) {
  const std::vector<float> values = FewDirections(300, 700, 40);
  for (const char* bits : {"0.1", "0.3"}) {
    const RoundTrip ours = *RoundTrip::Of(fmt::format("lowrank:bits={}", bits), values, {300, 700});
    const RoundTrip theirs =
        *RoundTrip::Of(fmt::format("entropy:bits={}", bits), values, {300, 700});
    EXPECT_LT(ErrorOf(values, ours), 0.2 * ErrorOf(values, theirs)) << bits;
  }
}

TEST(LowRank, IsNoWorseThanEntropyOnNoiseOrScatteredSpikes) {
  std::vector<float> spikes = Gaussian(210'000, 1, 1e-3F);
  for (size_t i = 0; i < 3000; ++i) spikes[RandomBits(1, i) % spikes.size()] *= 1000;
  for (const std::vector<float>& values : {Gaussian(210'000, 1), spikes}) {
    const RoundTrip ours = *RoundTrip::Of("lowrank:bits=0.15", values, {300, 700});
    const RoundTrip theirs = *RoundTrip::Of("entropy:bits=0.15", values, {300, 700});
    EXPECT_LT(ErrorOf(values, ours), 1.05 * ErrorOf(values, theirs) + 1e-3);
  }
}

TEST(LowRank, CarriesAConstantAndSomeOfEqualMagnitudes) {
  const std::vector<float> constant(100'000, 0.25F);
  EXPECT_EQ(RoundTrip::Of("lowrank:bits=0.01", constant)->decoded, constant);
  EXPECT_LT(ErrorOf(constant, *RoundTrip::Of("lowrank:bits=0.05", constant, {250, 400})), 1e-3);
  std::vector<float> signs = Gaussian(100'000, 1);
  for (float& value : signs) value = std::copysign(1e-3F, value);
  EXPECT_LT(ErrorOf(signs, *RoundTrip::Of("lowrank:bits=0.1", signs)), 0.99);
}

TEST(LowRank, GivesTheGoldenFactorsOnEveryTarget) {
  const std::vector<float> values = FewDirections(301, 499, 20);
  OnEveryTarget([&] {
    const RoundTrip trip = *RoundTrip::Of("lowrank:bits=0.3", values, {301, 499});
    EXPECT_EQ(Hash64(trip.chunks.at(0) + trip.chunks.at(1) + trip.chunks.at(2)),
              0x2c43eba0eb80c9b2);
    EXPECT_EQ(Hash64(std::as_bytes(std::span(trip.decoded))), 0x38c14278aa14cc72);
  });
}

TEST(LowRank, ChunksOfThePublicInterfaceStandAloneAndOthersSayThatTheyDoNot) {
  const std::vector<float> values = FewDirections(300, 700, 5);
  const RoundTrip trip = *RoundTrip::Of("lowrank", values, {300, 700});
  const Codec& codec = *trip.spec.codec;
  const Chunk second = ChunkAt(trip.type, 1);
  EXPECT_FAILS(codec.Validate(second, AsBytes(trip.chunks[1])), "its tensor's first");

  CodecState state{};
  const auto plan = *codec.Plan(trip.spec.params, {DType::kF32, trip.type.shape(),
                                                   std::as_bytes(std::span(values)), 0, state});
  Buffer payload(kMaxChunkBytes);
  EXPECT_OK(codec.Validate(second, payload.bytes().first(*plan->Encode(second, payload.bytes()))));
}

TEST(LowRank, APartOfAnEncodedTensorFindsItsFactorsInTheHeader) {
  const Tensor tensor = MakeTensor({300, 700}, FewDirections(300, 700, 5));
  const EncodedTensor encoded = *EncodedTensor::Encode(tensor, "lowrank");
  const std::vector<double> whole = AsDoubles(*encoded.Decode());
  for (const int64_t first : {0, 70'000, 140'000, 200'000}) {
    const EncodedTensor part =
        *EncodedTensor::ParsePart(encoded.header(), *encoded.ChunkBytes(first, 9));
    std::vector<double> sum(9);
    ASSERT_OK(part.AddTo(first, sum));
    EXPECT_EQ(sum, std::vector(whole.begin() + first, whole.begin() + first + 9));
  }
}

TEST(LowRank, DamagedFactorsGiveAnErrorOrFiniteValues) {
  const RoundTrip trip = *RoundTrip::Of("lowrank:bits=1", FewDirections(40, 60, 4), {40, 60});
  const Chunk chunk = ChunkAt(trip.type, 0);
  ASSERT_TRUE(low_rank::Payload::Parse(chunk, AsBytes(trip.chunks[0]))->has_factors);
  std::mt19937 random(1);
  std::vector<float> decoded(chunk.count);
  for (int trial = 0; trial < 2000; ++trial) {
    std::string altered = trip.chunks[0];
    altered[random() % altered.size()] = static_cast<char>(random());
    const bool decodes =
        trip.spec.codec->Decode(chunk, AsBytes(altered), std::as_writable_bytes(std::span(decoded)))
            .ok();
    EXPECT_EQ(decodes, ValidateChunk(trip.spec, chunk, AsBytes(altered)).ok());
    EXPECT_TRUE(std::ranges::all_of(decoded, [](float value) { return std::isfinite(value); }));
  }
}

TEST(Budget, IsNearlyFilledAndGoesWhereTheChangeIs) {
  const std::vector<float> busy = FewDirections(100, 300, 30);
  const std::vector<float> quiet = Gaussian(200'000, 4, 1e-3F);
  const std::vector<float> bias = Gaussian(100, 5, 3);
  const std::vector sources = {SourceOf(busy, {100, 300}), SourceOf(quiet, {400, 500}),
                               SourceOf(bias, {100})};
  for (const double bits : {0.02, 0.1, 0.3}) {
    const auto coded = *low_rank::EncodeWithinBudget(sources, bits);
    const auto bytes = static_cast<double>(coded[0].bytes + coded[1].bytes + coded[2].bytes);
    EXPECT_LE(bytes, bits * 230'100 / 8);
    EXPECT_GE(bytes, 0.85 * bits * 230'100 / 8);
    EXPECT_EQ(coded[1].bytes, 4 * 5);  // Four empty chunks.
    EXPECT_LT(coded[2].squared_error, 0.5 * coded[2].squared_norm);
  }
}

TEST(Budget, ReportsTheTrueErrorAndIsTheSameOnAnyNumberOfThreads) {
  const std::vector<float> values = FewDirections(300, 700, 40);
  const RoundTrip trip = *RoundTrip::Of("lowrank:bits=0.1", values, {300, 700}, 0);
  low_rank::Budgets budgets;
  budgets.Add(7, 0.1, SourceOf(values, {300, 700}));
  EXPECT_NEAR(budgets.Encode()->sent_share(), 1 - ErrorOf(values, trip), 1e-4);

  budgets.Add(9, 0.1, SourceOf(values, {700, 300}));
  ThreadPool pool(2);
  EXPECT_EQ(budgets.Encode(std::bind_front(&ThreadPool::ParallelFor, &pool))->payloads,
            budgets.Encode()->payloads);
}

TEST(ShortCapabilities, SayAllThatTheListDoesOrAreNotMade) {
  Capabilities able = Capabilities::Full(CodecRegistry());
  for (const Capabilities& list :
       {able, Capabilities{{2, 10}, {7}, false, true, {kFirstModelFeature}}, Capabilities{}})
    EXPECT_EQ(*Capabilities::Parse(AsBytes(list.Abbreviate())), list);
  able.upload.insert(kFirstPluginCodecId);
  EXPECT_EQ(able.Abbreviate(), "");
}

}  // namespace
}  // namespace fedpress
