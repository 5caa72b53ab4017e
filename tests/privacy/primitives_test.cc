#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <map>
#include <numeric>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "privacy/neighbourhood.h"
#include "privacy/ring.h"
#include "privacy/shamir.h"
#include "tests/support/support.h"

namespace fedpress {
namespace {

template <typename Bytes>
Bytes FromHex(std::string_view hex) {
  Bytes bytes{};
  for (size_t i = 0; i < bytes.size(); ++i)
    bytes.at(i) = static_cast<std::byte>(std::stoi(std::string(hex.substr(2 * i, 2)), nullptr, 16));
  return bytes;
}

TEST(Primitives, KeysAgreeAndAKnownResultIsRefused) {
  const ExchangeKey first(RandomSecret());
  const ExchangeKey second(RandomSecret());
  EXPECT_EQ(*first.Agree(second.public_key()), *second.Agree(first.public_key()));
  EXPECT_FAILS(first.Agree({}), "not a usable");
}

TEST(Primitives, TheKeyStreamIsAesInCounterMode) {
  std::array<std::byte, 16> block{};
  FillWithKeyStream({}, 0, block);  // AES-256 of zeros under a key of zeros.
  EXPECT_EQ(block, FromHex<decltype(block)>("dc95c078a2408989ad48a21492842087"));
}

TEST(Primitives, ASealedMessageOpensOnlyUnaltered) {
  const Secret key = RandomSecret();
  const Secret message = RandomSecret();
  const Octets sealed = Seal(key, message);
  Secret opened{};
  ASSERT_TRUE(Open(key, AsBytes(sealed), opened));
  EXPECT_EQ(opened, message);
  EXPECT_FALSE(Open(Derive(key, "other", {}), AsBytes(sealed), opened));
  for (size_t i = 0; i < sealed.size(); ++i) {
    Octets altered = sealed;
    altered[i] ^= 1;
    EXPECT_FALSE(Open(key, AsBytes(altered), opened));
  }
}

TEST(Shamir, AnyThresholdOfSharesGivesTheSecretAndOneFewerDoesNot) {
  std::mt19937 random(1);
  for (const size_t threshold : {2, 3, 34, 121}) {
    std::vector<uint32_t> holders(threshold + 20);
    std::iota(holders.begin(), holders.end(), threshold % 2 == 0 ? 0 : kLargestSecureCohort - 200);
    std::ranges::shuffle(holders, random);
    Secret secret = RandomSecret();
    if (threshold == 3) secret.fill(std::byte{0xff});
    const std::vector<Share> shares = Split(secret, threshold, holders);
    std::map<uint32_t, Share> some;
    for (size_t i = 1; i < threshold; ++i) some[holders[i]] = shares[i];
    EXPECT_NE(Recombine(some), secret);
    some[holders.back()] = shares.back();
    EXPECT_EQ(Recombine(some), secret);
  }
}

TEST(Ring, EveryWidthPacksWithoutGaps) {
  std::mt19937 random(2);
  for (int bits = 1; bits <= 32; ++bits) {
    for (const size_t count : {0, 1, 7, 64, 101}) {
      std::vector<uint32_t> values(count);
      std::ranges::generate(values, std::ref(random));
      std::vector<std::byte> packed(kernels::PackedBytes(count, bits));
      PackRing(values, bits, packed);
      for (size_t bit = 0; bit < count * bits; ++bit)
        ASSERT_EQ(std::to_integer<uint32_t>(packed[bit / 8]) >> bit % 8 & 1,
                  values[bit / bits] >> bit % bits & 1);
      std::vector<uint32_t> unpacked(count);
      UnpackRing(packed, bits, unpacked);
      for (size_t i = 0; i < count; ++i)
        ASSERT_EQ(unpacked[i], values[i] << (32 - bits) >> (32 - bits));
    }
  }
}

// The chance that `draws` of `total`, of which `marked` are marked, have at least `least` of those.
double HypergeometricTail(double total, double marked, double draws, double least) {
  const auto log_choose = [](double n, double k) {
    return std::lgamma(n + 1) - std::lgamma(k + 1) - std::lgamma(n - k + 1);
  };
  double chance = 0;
  for (auto hits = static_cast<int>(least); hits <= std::min(marked, draws); ++hits) {
    chance += std::exp(log_choose(marked, hits) + log_choose(total - marked, draws - hits) -
                       log_choose(total, draws));
  }
  return chance;
}

// The conditions of Bell et al., for a tenth of the cohort colluding and a third dropping out.
TEST(Neighbourhood, IsSymmetricSafeAndLikelyToSurvive) {
  for (const uint32_t cohort : {114, 127, 130, 255, 511, 1023, 4095, 16383, 16384}) {
    const Neighbourhood graph(cohort);
    for (const uint32_t peer : graph.Of(3))
      EXPECT_TRUE(std::ranges::binary_search(graph.Of(peer), 3U));
    const auto neighbours = static_cast<double>(graph.Of(0).size() - 1);
    const double colluders_suffice =
        HypergeometricTail(cohort - 1, std::ceil(cohort / 10.0), neighbours, graph.threshold());
    EXPECT_LT(cohort * (colluders_suffice + std::pow(1 / 10.0 + 1 / 3.0, neighbours / 2)), 0x1p-40)
        << cohort;
    const double too_few_stay = HypergeometricTail(cohort - 1, cohort - FewestInSum(cohort),
                                                   neighbours, neighbours - graph.threshold() + 1);
    EXPECT_LT(cohort * too_few_stay, 0.01) << cohort;
  }
}

}  // namespace

}  // namespace fedpress
