// What is particular to each of the smaller codecs, beyond conformance_test.cc.

#include <algorithm>
#include <cmath>

#include "compression/frame.h"
#include "fedpress/encoded_tensor.h"
#include "fedpress/safetensors.h"
#include "tests/support/codec_support.h"
#include "tests/support/vectors.h"

namespace fedpress {
namespace {

using testing::Each;
using testing::ElementsAre;

double RelativeError(const std::vector<float>& decoded, const std::vector<float>& values) {
  double error = 0;
  double norm = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    error += std::pow(decoded[i] - values[i], 2);
    norm += std::pow(values[i], 2);
  }
  return error / norm;
}

TEST(Fp16, RoundsToNearestAndRefusesWhatWouldBecomeInfinity) {
  EXPECT_THAT(RoundTrip::Of("fp16", {1.0007F, 4e-8F, 65519})->decoded,
              ElementsAre(1 + 0x1p-10, 0x1p-24, 65504));
  EXPECT_FAILS(RoundTrip::Of("fp16", {1, -65520}), "65520", "range of F16");
}

TEST(Bf16, RoundsToNearestOrTruncatesAsBigDLDoes) {
  EXPECT_THAT(RoundTrip::Of("bf16", {1.111111F, 4.111111F})->decoded, ElementsAre(1.109375, 4.125));
  EXPECT_THAT(RoundTrip::Of("bf16:round=truncate", {1.111111F, 4.111111F})->decoded,
              ElementsAre(1.109375, 4.09375));
  EXPECT_FAILS(RoundTrip::Of("bf16", {3.4e38F}), "range of BF16");
}

TEST(Bf16, MatchesTheReferenceVectors) {
  const nlohmann::json cases = VectorCases("bf16_truncation");
  if (cases.empty()) GTEST_SKIP() << "FEDPRESS_REFERENCE_DIR is not set";
  for (const nlohmann::json& vector : cases) {
    if (vector.at("op") != "compress") continue;  // The others are of BigDL's 16-bit sums.
    std::vector<float> input = FloatsFrom(vector.at("input"));
    std::vector<float> expected = FloatsFrom(vector.at("decoded"));
    for (size_t i = 0; i < input.size(); ++i) {
      if (!std::isfinite(input[i])) input[i] = expected[i] = 0;
    }
    EXPECT_TRUE(SameBits(RoundTrip::Of("bf16:round=truncate", input)->decoded, expected))
        << vector.at("name");
  }
}

TEST(TopK, RefusesACountWhoseSizeWouldWrapAroundIn32Bits) {
  const CodecSpec spec = *ParseCodecSpec("topk", {});
  const TensorType type = *TensorType::Of(DType::kF32, {8});
  const std::array<uint16_t, 3> payload = {0xAAAB, 0x2AAA, 0};  // 715,827,883 entries of 6 bytes.
  EXPECT_FAILS(spec.codec->Validate(ChunkAt(type, 0), BytesOf(payload)), "8 values at most");
}

TEST(TopK, SendsExactlyTheLargestAndBreaksTiesByPlace) {
  EXPECT_THAT(RoundTrip::Of("topk:rate=0.5", {1, -2, 2, 0.5, -3, 2})->decoded,
              ElementsAre(0, -2, 2, 0, -3, 0));
  std::vector<float> values = Gaussian(200'000, 1);
  const RoundTrip trip = *RoundTrip::Of("topk", values);
  std::vector<float> sent = trip.decoded;
  std::erase(sent, 0);
  for (std::vector<float>* list : {&values, &sent}) {
    for (float& value : *list) value = std::abs(value);
    std::ranges::sort(*list, std::greater());
  }
  values.resize(2000);
  EXPECT_EQ(sent, values);
}

TEST(DiffSparseQuant, KeepsEachPlaceEquallyOftenUnderConsecutiveSeeds) {
  const std::vector<float> ones(99'221, 1);
  std::vector<float> times_kept(ones.size());
  for (uint64_t seed = 1; seed <= 100; ++seed) {
    const RoundTrip trip = *RoundTrip::Of("diff_sparse_quant:rate=0.4", ones, {}, seed);
    ASSERT_EQ(std::ranges::count(trip.decoded, 1), 39'688);
    ASSERT_EQ(trip.bytes, 39'688 + 2 * 24);
    std::ranges::transform(times_kept, trip.decoded, times_kept.begin(), std::plus());
  }
  // Binomial(100, 0.4) has variance 24, and leaves 40 +- 27 once in ten million.
  EXPECT_NEAR(RelativeError(times_kept, std::vector<float>(ones.size(), 40)) * 1600, 24, 0.5);
  EXPECT_GT(std::ranges::min(times_kept), 12);
  EXPECT_LT(std::ranges::max(times_kept), 68);
}

TEST(Zstd, IsLosslessForAnyDTypeAndShrinksWeights) {
  for (const DType dtype : {DType::kF16, DType::kBF16, DType::kF32, DType::kF64}) {
    const Tensor tensor = FloatTensor(dtype, {70'001}, Gaussian(70'001, 1));
    const EncodedTensor encoded = *EncodedTensor::Encode(tensor, "zstd");
    EXPECT_TRUE(AsText(encoded.Decode()->bytes()) == AsText(tensor.bytes()));
    EXPECT_LT(encoded.bytes().size(), 0.9 * static_cast<double>(tensor.bytes().size()));
  }
  Tensor opaque(*TensorType::Named("F4", {6}, 3));
  opaque.bytes()[1] = std::byte{7};
  EXPECT_EQ(AsText(EncodedTensor::Encode(opaque, "zstd")->Decode()->bytes()),
            AsText(opaque.bytes()));
}

TEST(Entropy, MeetsItsRateFromBelowOnAnyKindOfValues) {
  std::vector<float> heavy = Gaussian(150'000, 1);
  std::vector<float> few_busy_rows = heavy;
  std::vector<float> off_centre = heavy;
  for (float& value : heavy) value *= value * value;
  std::fill(few_busy_rows.begin() + 75'000, few_busy_rows.end(), 0);
  for (float& value : off_centre) value += 100;
  for (const double bits : {0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0}) {
    for (const std::vector<float>& values :
         {Gaussian(150'000, 1), heavy, few_busy_rows, off_centre}) {
      const RoundTrip trip = *RoundTrip::Of(fmt::format("entropy:bits={}", bits), values);
      const double share = 8 * static_cast<double>(trip.bytes) / 150'000 / bits;
      EXPECT_TRUE(share <= 1 && share > 0.96) << bits << " " << share;
    }
  }
}

// Entropy-coded scalar quantization can come within 1.42 times Shannon's bound of 4^-bits.
TEST(Entropy, ComesNearTheBestScalarQuantizerOnBellShapedValues) {
  const std::vector<float> values = Gaussian(200'000, 1);
  for (const double bits : {0.5, 1.0, 2.0, 4.0, 8.0}) {
    const RoundTrip trip = *RoundTrip::Of(fmt::format("entropy:bits={}", bits), values);
    EXPECT_LT(RelativeError(trip.decoded, values), std::pow(4, -0.97 * bits) * 1.5) << bits;
  }
}

TEST(Entropy, LosesLittleToAnOffset) {
  std::vector<float> values = Gaussian(50'000, 1);
  for (float& value : values) value += 1.6F;
  EXPECT_LT(RelativeError(RoundTrip::Of("entropy:bits=1", values)->decoded, values), 0.11);
}

TEST(Entropy, SendsPartOfAnUpdateWhoseMagnitudesAreAllEqual) {
  std::vector<float> signs = Gaussian(50'000, 1);
  for (float& value : signs) value = std::copysign(0.01F, value);
  EXPECT_LT(RelativeError(RoundTrip::Of("entropy:bits=0.5", signs)->decoded, signs), 0.75);
  EXPECT_THAT(RoundTrip::Of("entropy:bits=0.1", std::vector(50'000, 0.01F))->decoded, Each(0.01F));
}

TEST(Entropy, ComesWithin15PercentOfIdealCodingOnARealUpdate) {
  const auto path = ReferenceFile("models/update_r30_c0.safetensors");
  if (!path) GTEST_SKIP() << "FEDPRESS_REFERENCE_DIR is not set";
  const std::vector<double> wide = AsDoubles(ReadSafetensors(*path)->tensors.at("fc1.weight"));
  const std::vector<float> values(wide.begin(), wide.end());
  for (const auto& [bits, ideal] : {std::pair{0.5, 0.435}, {1.0, 0.209}, {2.0, 0.049}}) {
    // A little less is asked for, to pay for the record around the chunk.
    const RoundTrip trip =
        *RoundTrip::Of(fmt::format("entropy:bits={}", bits - 0.015), values, {120, 256});
    EXPECT_LE(8 * SerializeRecord({0, 0, 7, AsBytes(trip.chunks[0])}).size(), bits * 120 * 256);
    EXPECT_LT(RelativeError(trip.decoded, values), 1.15 * ideal);
  }
}

TEST(EncodedTensor, SumsAreWide) {
  const EncodedTensor one =
      *EncodedTensor::Encode(MakeTensor<float>({}, {1}), "bf16:round=truncate");
  std::vector<double> sum(1);
  for (int i = 0; i < 1000; ++i) ASSERT_OK(one.AddTo(0, sum));
  EXPECT_EQ(sum[0], 1000);
}

TEST(EncodedTensor, KeepsTheTensorsTypeAndNamesMistakes) {
  const Tensor tensor = FloatTensor(DType::kF16, {2, 2}, {0, 51, 102, 255});
  const EncodedTensor encoded =
      *EncodedTensor::Parse(EncodedTensor::Encode(tensor, "quant")->bytes());
  EXPECT_EQ(encoded.codec().name, "quant");
  EXPECT_EQ(encoded.Decode()->type(), tensor.type());
  EXPECT_EQ(AsDoubles(*encoded.Decode()), AsDoubles(tensor));
  std::vector<double> sum(2);
  EXPECT_FAILS(encoded.AddTo(3, sum), "2 elements from 3");
  EXPECT_FAILS(encoded.ChunkBytes(1, UINT64_MAX), "not within");
  EXPECT_FAILS(EncodedTensor::Encode(MakeTensor<int>({1}, {1}), "quant"), "lossy", "I32[1]");
  EXPECT_FAILS(EncodedTensor::Encode(MakeTensor<double>({1}, {1e300}), "quant"), "range of F32");
  EXPECT_FAILS(EncodedTensor::Parse(AsBytes("some other bytes entirely")), "not an encoded tensor");
}

TEST(Plugins, ClashesAndForeignLibrariesAreClearErrors) {
  CodecRegistry registry;
  ASSERT_OK(registry.Load(SIGN_CODEC_LIBRARY));
  EXPECT_FAILS(registry.Load(SIGN_CODEC_LIBRARY), "\"sign\" (id 1024) has the same id");
  EXPECT_FAILS(registry.Add(registry.Find("quant")), "ids below 1024");
  EXPECT_FAILS(registry.Load(NAME_CLASH_LIBRARY), "same name as codec \"quant\"");
  EXPECT_FAILS(registry.Load(OTHER_VERSION_LIBRARY), "interface version 2", "has version 1");
  EXPECT_FAILS(registry.Load("absent.so"), "absent.so", "No such file");
  EXPECT_FAILS(ParseCodecSpec("sign:bits=2", registry), "unknown setting \"bits\"");
}

}  // namespace
}  // namespace fedpress
