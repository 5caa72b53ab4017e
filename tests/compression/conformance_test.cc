// What every codec must do. A new codec needs only a row in kCases.

#include <rapidcheck.h>

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <random>
#include <set>
#include <sstream>

#include <rapidcheck/detail/TestListenerAdapter.h>

#include "core/hash.h"
#include "core/numeric.h"
#include "fedpress/encoded_tensor.h"
#include "tests/support/codec_support.h"

namespace fedpress {
namespace {

struct Case {
  std::string spec;

  // Of the bytes and the decoded values for Golden(). They must never change. The zstd library is
  // free to compress otherwise, so there only the values count.
  uint64_t bytes_hash;
  uint64_t values_hash;
};

const std::vector<Case> kCases = {
    {"none", 0x79c7177cc1f6302a, 0x79c7177cc1f6302a},
    {"zstd", 0x0, 0x79c7177cc1f6302a},
    {"fp16", 0x892e0efb6428a246, 0x6ba0a58caabe2c5b},
    {"bf16", 0xb2ff68637a3278d8, 0x5f6f1970835bbb2b},
    {"bf16:round=truncate", 0x30b6d52d02c417, 0xa286c93d903b653c},
    {"quant", 0x5d4818b1edc7655, 0xdf4590a48ddf214e},
    {"quant:bits=1", 0xbd8b777888c302de, 0xba17d98d057f2d28},
    {"quant:bits=3", 0x9b9338200d571c71, 0xf996443752c7497a},
    {"quant:bits=7", 0x93c6f9139d57f23e, 0x90a3d22c0a0877a},
    {"quant:axis=0,bits=4", 0x2d817957a2e6df4c, 0x130776286fa7c1ea},
    {"quant:axis=1,bits=5", 0x2b890948191cf4a0, 0x3d24235451fcd102},
    {"quant:axis=-1,bits=6", 0x4c47ff0017cce28c, 0xe14980e4bf2674f0},
    {"quant:bits=2,block=64", 0xf0a3ebd2df1242f3, 0x567b516ec3dd39ac},
    {"quant:block=100,bits=1,round=stochastic", 0x3047d20b0f773e9c, 0x89707a407780bf10},
    {"quant:round=stochastic", 0xb272a797dcdccffc, 0xa77730af2880d947},
    {"quant:block=auto", 0x82535456b8a95507, 0xd7604eb704e55b5c},
    {"quant:zero=exact", 0xa7ec7897302ee868, 0xb4dbfe98af316908},
    {"quant:bits=3,block=auto,zero=exact", 0x3b55a48cad9610e1, 0x877e86b3dba95334},
    {"threshold", 0xa4eb6d641ee1d9ef, 0x961c3c2918252ed7},
    {"threshold:value=0.001,form=bitmap", 0x68c3b9d900b1b58e, 0x213a987a85980177},
    {"threshold:value=0.001,limit=500,form=sparse", 0x7f2e29b8d7ff9f84, 0x45f73bfd9d17e728},
    {"diff_sparse_quant", 0xa05d7bd839e592de, 0x635af269eabd7221},
    {"topk:rate=0.05", 0xd54fa3f8debdc7f7, 0xef1bb5749bec7155},
    {"entropy:bits=0.1", 0x47e64d55fc908abb, 0xa5437fe50d4de0f1},
    {"entropy:bits=0.5", 0x624b64474ecb94d5, 0x74de6d9dd3cd5a1d},
    {"entropy:bits=2", 0xc90c0b6d922d71ed, 0xff7813c9d13d9a93},
    {"entropy:bits=8", 0xa855b2db1fef5f11, 0xe0fcfda4eed7289c},
    {"lowrank:bits=0.1", 0x187f888424138949, 0xad1d4dbb158c00e7},
    {"lowrank:bits=1", 0xaecd1f0e55f89e78, 0x51585a2c613a692c},
    {"lowrank:bits=8", 0xea25f090a66adebe, 0x6c4db440586aae7f},
    {"sign", 0xb9216851573cf018, 0xc590c23872c5fe8},
};

void PrintTo(const Case& tested, std::ostream* out) { *out << tested.spec; }

const CodecRegistry& Registry() {
  static const CodecRegistry registry = [] {
    CodecRegistry with_plugin;
    EXPECT_OK(with_plugin.Load(SIGN_CODEC_LIBRARY));
    return with_plugin;
  }();
  return registry;
}

const Shape kGoldenShape = {7, 131, 73};  // Two chunks, with no round number anywhere.

// Heavy-tailed, as updates are.
std::vector<float> Golden() {
  std::vector<float> values = Gaussian(7 * 131 * 73, 1, 0.1F);
  for (float& value : values) value *= value * value;
  return values;
}

class Conformance : public testing::TestWithParam<Case> {
 protected:
  static Result<RoundTrip> Trip(const std::vector<float>& values, const Shape& shape = {},
                                uint64_t seed = 1, CodecState* state = nullptr) {
    return RoundTrip::Of(GetParam().spec, values, shape, seed, state, Registry());
  }

  static EncodedTensor Encode(const Tensor& tensor, size_t threads = 1) {
    return *EncodedTensor::Encode(tensor, GetParam().spec, {Registry(), 1, threads});
  }

  static testing::AssertionResult StaysWithinBound(const std::vector<float>& values,
                                                   const Shape& shape = {}) {
    const Result<RoundTrip> trip = Trip(values, shape);
    if (!trip.ok()) return Succeeds(trip.status());
    for (size_t i = 0; i < values.size(); ++i) {
      if (std::abs(double{trip->decoded[i]} - values[i]) <= trip->error_bound) continue;
      return testing::AssertionFailure()
             << values[i] << " became " << trip->decoded[i] << ", beyond " << trip->error_bound;
    }
    return testing::AssertionSuccess();
  }
};

TEST(ConformanceCases, CoverEveryRegisteredCodec) {
  std::set<CodecId> covered;
  for (const Case& tested : kCases)
    covered.insert(ParseCodecSpec(tested.spec, Registry())->info.id);
  EXPECT_EQ(covered.size(), Registry().List().size());
}

TEST_P(Conformance, RandomTensorsStayWithinTheStatedBound) {
  const auto property = [] {
    const auto rank = *rc::gen::inRange<size_t>(1, 5);
    const auto shape = *rc::gen::container<Shape>(rank, rc::gen::inRange<int64_t>(1, 24));
    const float scale = std::ldexp(1.0F, *rc::gen::inRange(-60, 8));
    const float offset = *rc::gen::element(0.0F, 0.0F, 1.0F, -50.0F) * scale;
    const int zeros_in_ten = *rc::gen::element(0, 5, 9);
    std::vector<float> values =
        Gaussian(*CountElements(shape), *rc::gen::arbitrary<uint32_t>(), scale);
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] = std::cmp_less(RandomBits(0, i) % 10, zeros_in_ten) ? 0 : values[i] + offset;
    }
    const testing::AssertionResult within = StaysWithinBound(values, shape);
    if (!within) RC_FAIL(within.message());
  };
  rc::detail::TestParams params;
  params.seed = 1;
  params.maxSuccess = 60;
  rc::detail::TestListenerAdapter quiet;
  const rc::detail::TestResult result =
      rc::detail::checkTestable(property, rc::detail::TestMetadata(), params, quiet);
  std::ostringstream report;
  rc::detail::printResultMessage(result, report);
  EXPECT_TRUE(result.is<rc::detail::SuccessResult>()) << report.str();
}

TEST_P(Conformance, TakesScalarsAndEmptyConstantTinyAndOddTensors) {
  EXPECT_TRUE(StaysWithinBound({-2.5}));
  EXPECT_TRUE(Trip({}, {3, 0})->chunks.empty());
  EXPECT_TRUE(StaysWithinBound(std::vector(5000, 3.5F)));
  EXPECT_TRUE(StaysWithinBound(Gaussian(5000, 1, 1e-30F)));
  EXPECT_TRUE(StaysWithinBound(Gaussian(5000, 1, 1e-43F)));
  for (const size_t count : {2, 7, 9, 15, 16, 17, 63, 65, 65535, 65536, 65537}) {
    EXPECT_TRUE(StaysWithinBound(Gaussian(count, count))) << count;
  }
  EXPECT_TRUE(StaysWithinBound(Gaussian(140'000, 1), {2, 70'000}));
  EXPECT_TRUE(StaysWithinBound(Gaussian(140'000, 1), {70'000, 2}));
}

TEST_P(Conformance, KeepsZerosExact) {
  const std::vector<float> zeros(3000);
  EXPECT_EQ(Trip(zeros, {30, 100})->decoded, zeros);
}

TEST_P(Conformance, CarriesHugeValuesOrRefusesThem) {
  for (const std::vector<float>& values :
       {Gaussian(3000, 1, 1e30F), {FLT_MAX, -FLT_MAX, 1}, {FLT_MAX, FLT_MAX}, {0, FLT_MAX}}) {
    const Tensor tensor = MakeTensor({std::ssize(values)}, values);
    if (EncodedTensor::Encode(tensor, GetParam().spec, {Registry()}).ok()) {
      EXPECT_TRUE(StaysWithinBound(values));
    }
  }
}

TEST_P(Conformance, LetsNoNaNOrInfinityThrough) {
  for (const float bad : {NAN, INFINITY, -INFINITY}) {
    std::vector<float> values = Golden();
    values.back() = bad;
    EXPECT_FAILS(Trip(values, kGoldenShape), "finite");
  }
}

TEST_P(Conformance, GivesTheGoldenBytesOnEveryTarget) {
  OnEveryTarget([] {
    const RoundTrip trip = *Trip(Golden(), kGoldenShape);
    const uint64_t bytes_hash =
        trip.spec.info.name == "zstd" ? 0 : Hash64(trip.chunks.at(0) + trip.chunks.at(1));
    const uint64_t values_hash = Hash64(std::as_bytes(std::span(trip.decoded)));
    EXPECT_TRUE(bytes_hash == GetParam().bytes_hash && values_hash == GetParam().values_hash)
        << fmt::format("{{\"{}\", {:#x}, {:#x}}},", GetParam().spec, bytes_hash, values_hash);
  });
}

TEST_P(Conformance, RangesEqualTheWholeOnAnyNumberOfThreads) {
  const Tensor tensor = MakeTensor({5, 30'011}, Gaussian(5 * 30'011, 1));
  const EncodedTensor encoded = Encode(tensor);
  EXPECT_TRUE(AsText(Encode(tensor, 3).bytes()) == AsText(encoded.bytes()));
  const std::vector<double> whole = AsDoubles(*encoded.Decode());
  for (const auto& [first, count] : std::vector<std::pair<int64_t, int64_t>>{{0, 150'055},
                                                                             {0, 0},
                                                                             {17, 1},
                                                                             {65'535, 2},
                                                                             {65'536, 65'536},
                                                                             {60'000, 80'000},
                                                                             {150'000, 55}}) {
    const size_t threads = 1 + first % 3;
    const EncodedTensor part =
        *EncodedTensor::ParsePart(encoded.header(), *encoded.ChunkBytes(first, count), Registry());
    const uint64_t from = count == 0 ? 0 : first;
    Tensor decoded(*TensorType::Of(DType::kF32, {count}));
    ASSERT_OK(part.DecodeInto(from, decoded, threads));
    std::vector<double> expected(whole.begin() + first, whole.begin() + first + count);
    EXPECT_TRUE(AsDoubles(decoded) == expected) << first;

    std::vector<double> sum(expected.size(), 0.1);
    ASSERT_OK(part.AddTo(from, sum, 7.3, threads));
    for (double& value : expected) value = 0.1 + 7.3 * value;
    EXPECT_TRUE(sum == expected) << first;
  }
}

TEST_P(Conformance, ResidualsStayBoundedOver200Rounds) {
  const CodecSpec spec = *ParseCodecSpec(GetParam().spec, Registry());
  if (!spec.NeedsErrorFeedback() || !spec.traits.unfit_for_training.empty()) return;
  const std::vector<float> drift = Gaussian(8192, 0, 3e-4F);
  std::vector<float> residual(drift.size());
  CodecState state{};
  std::vector<double> norms;
  for (uint64_t round = 1; round <= 200; ++round) {
    const std::vector<float> noise = Gaussian(drift.size(), round, 1e-3F);
    for (size_t i = 0; i < drift.size(); ++i) residual[i] += drift[i] + noise[i];
    const RoundTrip trip = *Trip(residual, {64, 128}, round, &state);
    double squares = 0;
    for (size_t i = 0; i < drift.size(); ++i) {
      residual[i] = static_cast<float>(std::clamp<double>(
          residual[i] - trip.decoded[i], -trip.residual_limit, trip.residual_limit));
      squares += double{residual[i]} * residual[i];
    }
    norms.push_back(std::sqrt(squares));
  }
  // With nothing sent, the drift would double the norm from round 100 to round 200.
  EXPECT_LT(*std::max_element(norms.begin() + 100, norms.end()),
            1.5 * *std::max_element(norms.begin(), norms.begin() + 100));
}

// A codec cannot know that a code was changed to another; the checksum around it does.
TEST_P(Conformance, AnyAlteredOrMissingByteOfAnEncodedTensorIsAnErrorOrHarmless) {
  const EncodedTensor encoded = Encode(MakeTensor({4, 25}, Gaussian(100, 1)));
  const std::string bytes(AsText(encoded.bytes()));
  const std::vector<double> whole = AsDoubles(*encoded.Decode());
  for (size_t at = 0; at < bytes.size(); ++at) {
    EXPECT_FALSE(EncodedTensor::Parse(AsBytes(bytes).first(at), Registry()).ok()) << at;
    std::string altered = bytes;
    altered[at] = static_cast<char>(altered[at] ^ 1 << at % 8);
    const Result<EncodedTensor> parsed = EncodedTensor::Parse(AsBytes(altered), Registry());
    EXPECT_TRUE(!parsed.ok() || AsDoubles(*parsed->Decode()) == whole) << at;  // If it was padding.
  }
}

TEST_P(Conformance, WrongPayloadsGiveAnErrorOrFiniteValuesAndNeverABadRead) {
  const RoundTrip trip = *Trip(Gaussian(1100, 1), {11, 100});
  const Chunk chunk = ChunkAt(trip.type, 0);
  const ByteView good = AsBytes(trip.chunks.at(0));
  const Codec& codec = *trip.spec.codec;
  std::vector<float> decoded(chunk.count);
  std::vector<double> sum(chunk.count);
  // Each payload has a heap block of its own, so that AddressSanitizer sees a read past it.
  const auto is_valid = [&](const std::vector<std::byte>& payload) {
    const bool decodes =
        codec.Decode(chunk, payload, std::as_writable_bytes(std::span(decoded))).ok();
    std::ignore = codec.Accumulate(chunk, payload, 1, sum);
    const bool valid = codec.Validate(chunk, payload).ok();
    EXPECT_EQ(valid, decodes && CheckFinite(DType::kF32, std::as_bytes(std::span(decoded))).ok());
    return valid;
  };
  for (size_t size = 0; size < good.size(); size += size < 64 ? 1 : 37) {
    EXPECT_FALSE(is_valid({good.begin(), good.begin() + static_cast<ptrdiff_t>(size)})) << size;
  }
  std::vector<std::byte> longer(good.begin(), good.end());
  longer.resize(good.size() + 4);
  EXPECT_FALSE(is_valid(longer));

  std::mt19937 random(1);
  for (int trial = 0; trial < 600; ++trial) {
    std::vector<std::byte> altered(good.begin(), good.end());
    const size_t at =
        random() % std::min<size_t>(altered.size() - 1, trial % 2 == 0 ? 48 : SIZE_MAX);
    altered[at] = static_cast<std::byte>(trial % 3 == 0 ? 0xff : random());
    if (trial % 3 == 0) altered[at + 1] = std::byte{0x7f};  // Often makes a NaN.
    is_valid(altered);
  }
}

INSTANTIATE_TEST_SUITE_P(Codecs, Conformance, testing::ValuesIn(kCases));

}  // namespace
}  // namespace fedpress
