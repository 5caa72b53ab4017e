#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "core/errors.h"
#include "privacy/noise.h"
#include "privacy/ring.h"
#include "privacy/rounded_update.h"
#include "privacy/secure_client.h"
#include "privacy/secure_server.h"
#include "server/auth/certificates.h"
#include "tests/support/support.h"

namespace fedpress {
namespace {

// Both state machines, with one tensor for each client and no transport.
class Attempt {
 public:
  using Stays = std::function<bool(size_t client, SecureStep step)>;

  Attempt(std::vector<std::vector<double>> updates, const std::vector<uint64_t>& weights,
          SecureServer::Settings settings = {.weight_cap = UINT64_MAX, .tensors = 1},
          const std::vector<SecureClient::Settings>& identities = {})
      : updates_(std::move(updates)), weights_(weights), sum_(updates_[0].size()) {
    std::vector<SecureServer::Member> members;
    members.reserve(updates_.size());
    for (size_t i = 0; i < updates_.size(); ++i) {
      members.push_back(
          {std::to_string(i),
           *clients.emplace_back(identities.empty() ? SecureClient::Settings() : identities[i])
                .Advertise(),
           weights[i]});
    }
    server.emplace(members, settings);
  }

  uint32_t Seat(size_t client) const { return server->PositionOf(std::to_string(client)).value(); }
  std::vector<TensorView> UpdateOf(size_t client) const {
    return {{*TensorType::Of(DType::kF64, {std::ssize(updates_[client])}),
             std::as_bytes(std::span(updates_[client]))}};
  }
  Result<std::string> Ask(size_t client, const std::function<void(schema::PromptT&)>& alter = {}) {
    schema::PromptT prompt = *Parsed<schema::PromptT>(AsBytes(server->Prompt(Seat(client))));
    if (alter) alter(prompt);
    return clients[client].Answer(AsBytes(Serialized(prompt)), UpdateOf(client));
  }

  Status RunUntil(SecureStep end, const Stays& stays = {}) {
    for (SecureStep step = server->step(); step != end; step = server->step()) {
      for (size_t i = 0; i < clients.size(); ++i) {
        if (!server->Awaits(Seat(i)) || (stays && !stays(i, step))) continue;
        ASSIGN_OR_RETURN(const std::string answer, Ask(i));
        RETURN_IF_ERROR(step == SecureStep::UPDATE ? Upload(i)
                                                   : server->Take(Seat(i), AsBytes(answer)));
      }
      RETURN_IF_ERROR(server->Advance());
    }
    return {};
  }

  // The secure mean's largest distance from the plain one of the same clients, in steps of the
  // grid.
  double ErrorInSteps() const {
    std::vector<uint32_t> codes = sum_;
    server->masks().SubtractFrom(0, codes);
    const Grid grid = server->grid();
    double worst = 0;
    for (size_t j = 0; j < codes.size(); ++j) {
      double plain = 0;
      double weight = 0;
      for (const size_t i : uploaded_) {
        plain += static_cast<double>(weights_[i]) * updates_[i][j];
        weight += static_cast<double>(weights_[i]);
      }
      worst = std::max(
          worst,
          std::abs(grid.Worth(0, 1) * SignedValue(codes[j], grid.accord.ring_bits()) - plain) /
              weight);
    }
    return worst / (grid.ranges[0] / static_cast<double>(LevelsOf(grid.accord.bits())));
  }

  std::deque<SecureClient> clients;
  std::optional<SecureServer> server;

 private:
  Status Upload(size_t client) {
    std::vector<uint32_t> codes(sum_.size());
    RoundedUpdate(UpdateOf(client), clients[client].grid(), weights_[client], std::nullopt)
        .Codes(0, 0, codes);
    clients[client].masks().AddTo(0, codes);
    std::ranges::transform(sum_, codes, sum_.begin(), std::plus());
    uploaded_.push_back(client);
    return server->TakeUpdate(Seat(client), std::vector<uint32_t>(Tallies::kCodes));
  }

  std::vector<std::vector<double>> updates_;
  std::vector<uint64_t> weights_;
  std::vector<uint32_t> sum_;
  std::vector<size_t> uploaded_;
};

std::vector<std::vector<double>> RandomUpdates(size_t clients, double scale = 1) {
  std::mt19937 random(3);
  std::vector<std::vector<double>> updates(clients, std::vector<double>(200));
  for (auto& update : updates)
    std::ranges::generate(update, [&] { return std::normal_distribution<>(0, scale)(random); });
  return updates;
}

Attempt EqualClients(size_t count) {
  return {RandomUpdates(count), std::vector<uint64_t>(count, 1)};
}

TEST(SecureAggregation, ASparseCohortSurvivesDropOutsAtEveryStepAndARestart) {
  Attempt attempt = EqualClients(120);
  ASSERT_LT(Neighbourhood(120).Of(0).size(), 120);
  const auto stays = [](size_t client, SecureStep step) {
    return client >= 7 * static_cast<size_t>(step);
  };
  ASSERT_TRUE(attempt.RunUntil(SecureStep::REVEAL_UPDATE, stays).ok());
  attempt.server = *SecureServer::Restore(AsBytes(attempt.server->Save()));
  EXPECT_OK(attempt.RunUntil(SecureStep::DONE, stays));
  EXPECT_LT(attempt.ErrorInSteps(), 1);
}

TEST(SecureAggregation, UnevenWeightsStayWithinAStepWhoeverDrops) {
  for (size_t dropped = 0; dropped < 3; ++dropped) {
    Attempt attempt(RandomUpdates(3, 1e-3), {1, 10, 1000});
    EXPECT_OK(attempt.RunUntil(SecureStep::DONE, [&](size_t client, SecureStep step) {
      return client != dropped || step < SecureStep::UPDATE;
    }));
    EXPECT_LT(attempt.ErrorInSteps(), 1);
  }
}

TEST(SecureAggregation, TheRingIsJustWideEnough) {
  EXPECT_EQ(MakeAccord(0, std::vector<uint64_t>(64, 600), 1000, 8).ring_bits(), 14);
  EXPECT_EQ(MakeAccord(0, std::vector<uint64_t>(65, 600), 1000, 8).ring_bits(), 15);
  EXPECT_EQ(MakeAccord(0, {1, 1, uint64_t{1} << 40}, UINT64_MAX, 8).ring_bits(), 32);
}

TEST(SecureAggregation, TheRingHoldsTheNoiseTooAndPast32BitsTheGridIsCoarser) {
  for (const double noise_in_ranges : {0.001, 1.0, 31.5, 1e6, 1e12}) {
    const Grid grid{MakeAccord(0, {1, 1, 1}, 1, 8, noise_in_ranges), {1}};
    EXPECT_OK(grid.Check(1));
    const double needed = 3 * grid.Levels(1) + 6 * noise_in_ranges / grid.Worth(0, 1);
    const double half_of_ring = std::exp2(grid.accord.ring_bits() - 1);
    EXPECT_LT(needed, half_of_ring);
    EXPECT_GT(needed + 1, half_of_ring / 2);
    EXPECT_EQ(grid.accord.weight_unit() > 1, noise_in_ranges > 1e7);
  }
}

TEST(SecureAggregation, TheLargestCohortAtTheExtremesDoesNotWrap) {
  for (const auto& [clients, bits] :
       {std::pair<uint32_t, int>{256, 24}, {kLargestSecureCohort, 18}}) {
    ASSERT_TRUE(FitsRing(clients, bits));
    ASSERT_FALSE(FitsRing(clients + 1, bits));
    const Grid grid{MakeAccord(0, std::vector<uint64_t>(clients, 1), 1, bits), {0.1}};
    const std::vector<double> extremes = {1e30, -1e30};
    std::array<uint32_t, 2> codes{};
    const RoundedUpdate update(
        {{*TensorType::Of(DType::kF64, {2}), std::as_bytes(std::span(extremes))}}, grid, 1,
        std::nullopt);
    update.Codes(0, 0, codes);
    EXPECT_EQ(update.clipped_share(), 1);
    EXPECT_NEAR(
        grid.Worth(0, 1) * SignedValue(codes[0] * clients, grid.accord.ring_bits()) / clients, 0.1,
        1e-6);
    EXPECT_NEAR(
        grid.Worth(0, 1) * SignedValue(codes[1] * clients, grid.accord.ring_bits()) / clients, -0.1,
        1e-6);
  }
}

TEST(SecureAggregation, WhatIsSummedStaysWithinTheClipNormAfterRounding) {
  const Attempt source = EqualClients(2);
  for (const int bits : {2, 4, 8}) {
    for (const double range : {RangeForNorm(1, 200, bits), 1.0, 50.0}) {
      const Grid grid{MakeAccord(0, {1, 1}, 1, bits), {range}};
      std::vector<uint32_t> codes(200);
      RoundedUpdate(source.UpdateOf(0), grid, 1, 1.0).Codes(0, 0, codes);
      double squares = 0;
      for (const uint32_t code : codes)
        squares += std::pow(static_cast<int32_t>(code) * grid.Worth(0, 1), 2);
      EXPECT_LE(squares, 1);
      EXPECT_GT(squares, bits == 8 && range <= 1 ? 0.95 : -1);
    }
  }
}

TEST(SecureAggregation, BelowTheThresholdNobodyIsAskedToUnmask) {
  for (const SecureStep last : {SecureStep::SHARES, SecureStep::SIZES, SecureStep::UPDATE}) {
    Attempt attempt = EqualClients(9);
    EXPECT_FAILS(
        attempt.RunUntil(SecureStep::DONE,
                         [&](size_t client, SecureStep step) { return client < 5 || step < last; }),
        "5 of its 9 clients are left, and it needs 6");
    for (size_t i = 0; i < 9; ++i) EXPECT_FALSE(attempt.server->Awaits(attempt.Seat(i)));
  }
}

TEST(SecureAggregation, AClientRevealsOnceAndOnlyForALargeEnoughSumWithItsOwn) {
  Attempt attempt = EqualClients(6);
  ASSERT_TRUE(attempt.RunUntil(SecureStep::REVEAL_UPDATE).ok());
  EXPECT_OK(attempt.Ask(0).status());
  EXPECT_FAILS(attempt.Ask(0, [&](auto& prompt) { std::erase(prompt.survivors, attempt.Seat(5)); }),
               "twice");
  EXPECT_FAILS(attempt.Ask(1, [&](auto& prompt) { prompt.survivors.assign(6, attempt.Seat(1)); }),
               "unmask 1 updates");
  EXPECT_FAILS(attempt.Ask(1), "out of turn");
  EXPECT_FAILS(attempt.Ask(2, [&](auto& prompt) { std::erase(prompt.survivors, attempt.Seat(2)); }),
               "with its own");
}

TEST(SecureAggregation, AClientThatIsToldOtherTermsThanItsNeighboursMasksNothing) {
  Attempt attempt = EqualClients(4);
  EXPECT_OK(attempt.server->Take(attempt.Seat(0), AsBytes(*attempt.Ask(0, [](auto& prompt) {
                                   *prompt.accord = MakeAccord(0, {9, 9, 9, 9}, 9, 8);
                                 }))));
  ASSERT_TRUE(attempt.RunUntil(SecureStep::SIZES).ok());
  EXPECT_FAILS(attempt.Ask(0), "only 1 clients have dealt it shares");
}

// Each client binds its own terms; or none, if they are empty.
Attempt ClientsOnTerms(const std::vector<std::string>& terms) {
  std::vector<SecureClient::Settings> settings;
  settings.reserve(terms.size());
  for (const std::string& own : terms) settings.push_back({.terms = own});
  return {RandomUpdates(terms.size()),
          std::vector<uint64_t>(terms.size(), 1),
          {.tensors = 1},
          settings};
}

TEST(SecureAggregation, NeighboursThatBindOtherTermsDoNotCount) {
  Attempt attempt = ClientsOnTerms({"own", "own", "", "tiny", "tiny", "tiny"});
  ASSERT_OK(attempt.RunUntil(SecureStep::SIZES));
  EXPECT_FAILS(attempt.Ask(0), "only 3 clients have dealt it shares on the terms");
  EXPECT_OK(attempt.Ask(2));
  EXPECT_OK(attempt.Ask(3));
  EXPECT_TRUE(attempt.clients[0].has_other_terms() && attempt.clients[3].has_other_terms());
  EXPECT_FALSE(attempt.clients[2].has_other_terms());
}

TEST(SecureAggregation, ClientsThatBindTermsAndClientsThatDoNotSumTogetherWhoeverDrops) {
  Attempt attempt = ClientsOnTerms({"same", "", "same", "", "same", ""});
  EXPECT_OK(attempt.RunUntil(SecureStep::DONE, [](size_t client, SecureStep step) {
    return client >= 2 || step < SecureStep::UPDATE;
  }));
  EXPECT_LT(attempt.ErrorInSteps(), 1);
  EXPECT_EQ(attempt.clients[2].unbound_neighbours(), 3);
}

TEST(SecureAggregation, TheMarkOfAClientThatBindsTermsIsUnderItsSignature) {
  const Identity client = *IssueClientIdentity(*MakeAuthority(), {.name = "a"});
  const std::string keys =
      *SecureClient(
           {.certificates = client.certificate, .sign = SignerWith(client.key), .terms = "terms"})
           .Advertise();
  EXPECT_TRUE(SignedKeys::Open(AsBytes(keys), {})->keys.BindsTerms());
  schema::RoundKeysT stripped = *Parsed<schema::RoundKeysT>(AsBytes(keys));
  stripped.values[31] &= 0x7f;
  EXPECT_FALSE(SignedKeys::Peek(AsBytes(Serialized(stripped)))->BindsTerms());
  EXPECT_FAILS(SignedKeys::Open(AsBytes(Serialized(stripped)), {}), "signature");
}

TEST(SecureAggregation, AClientHoldsTheServerToTheSumThatItsTaskPromised) {
  Attempt attempt(RandomUpdates(3), {1, 1, 1}, {.tensors = 1},
                  {{.fewest_in_sum = 3}, {.fewest_in_sum = 2}, {}});
  EXPECT_FAILS(attempt.Ask(0), "as few as 2 updates, and its task promised 3");
  EXPECT_OK(attempt.Ask(1));
}

TEST(SecureAggregation, AClientThatHasYetToAddItsNoiseTellsNoSizes) {
  Attempt attempt(RandomUpdates(3), {1, 1, 1}, {.tensors = 1}, {{.withholds_sizes = true}, {}, {}});
  ASSERT_OK(attempt.RunUntil(SecureStep::SIZES));
  EXPECT_FAILS(attempt.Ask(0), "the sizes of an update that has no noise yet");
  EXPECT_OK(attempt.Ask(1));
}

TEST(SecureAggregation, UpdatesAreRotatedOnlyIfEveryMemberCan) {
  const std::string able = *SecureClient({}).Advertise();
  schema::RoundKeysT unable = *Parsed<schema::RoundKeysT>(AsBytes(able));
  unable.rotates = false;
  const auto span_with = [&](const std::string& keys) {
    return SecureServer({{"a", able}, {"b", keys}, {"c", able}}, {.range = 1, .rotation_span = 64})
        .grid()
        .rotation_span;
  };
  EXPECT_EQ(span_with(able), 64);
  EXPECT_EQ(span_with(Serialized(unable)), 0);
}

TEST(SecureAggregation, MasksDoNotCancelForAClientThatIsToldOfAnotherRotation) {
  for (const uint64_t span : {64, 128, 0}) {
    Attempt attempt(RandomUpdates(2), {1, 1}, {.range = 1, .rotation_span = 64});
    ASSERT_OK(attempt.RunUntil(SecureStep::UPDATE));
    ASSERT_OK(attempt.Ask(0));
    ASSERT_OK(attempt.Ask(1, [&](schema::PromptT& prompt) { *prompt.rotated = {1, span}; }));
    std::vector<uint32_t> sum(8);
    for (size_t client = 0; client < 2; ++client) {
      attempt.clients[client].masks().AddTo(0, sum);
      ASSERT_OK(attempt.server->TakeUpdate(attempt.Seat(client), std::vector<uint32_t>(2)));
    }
    ASSERT_OK(attempt.RunUntil(SecureStep::DONE));
    attempt.server->masks().SubtractFrom(0, sum);
    EXPECT_EQ(sum == std::vector<uint32_t>(8), span == 64);
  }
}

TEST(SecureAggregation, AWrongShareFailsTheAttemptAndGivesNoWrongSum) {
  Attempt attempt = EqualClients(3);
  ASSERT_TRUE(attempt.RunUntil(SecureStep::REVEAL_UPDATE).ok());
  schema::AnswerT answer = *Parsed<schema::AnswerT>(AsBytes(*attempt.Ask(0)));
  answer.notes[1]->bytes[4] ^= 1;
  EXPECT_OK(attempt.server->Take(attempt.Seat(0), AsBytes(Serialized(answer))));
  EXPECT_FAILS(attempt.RunUntil(SecureStep::DONE), "do not give its secret");
}

TEST(SecureAggregation, AClientMasksOnlyWithDistinctClientsOfItsAuthority) {
  const Identity authority = *MakeAuthority();
  const auto issue = [&](const std::string& name) {
    return *IssueClientIdentity(authority, {.name = name});
  };
  const Identity first = issue("a");
  const Identity second = issue("b");
  const auto outcome_with = [&](const Identity& third, uint64_t version = 0,
                                uint32_t min_cohort = 0) {
    return Attempt(
               RandomUpdates(3), {1, 1, 1}, {.tensors = 1},
               {{{}, first.certificate, SignerWith(first.key), authority.certificate, min_cohort},
                {{}, second.certificate, SignerWith(second.key)},
                {{0, version},
                 third.certificate,
                 third.key.empty() ? Signer() : SignerWith(third.key)}})
        .Ask(0)
        .status();
  };
  EXPECT_OK(outcome_with(issue("c")));
  EXPECT_FAILS(outcome_with(issue("c"), 0, 3), "min_cohort is 3");
  EXPECT_FAILS(outcome_with(issue("c"), 1), "signature for this round");
  EXPECT_FAILS(outcome_with(issue("b")), "twice");
  EXPECT_FAILS(outcome_with({}), "not signed");
  EXPECT_FAILS(outcome_with({issue("c").certificate, second.key}), "signature");
  EXPECT_FAILS(outcome_with(*IssueClientIdentity(*MakeAuthority(), {.name = "c"})), "no client of");
  EXPECT_FAILS(outcome_with(*IssueClientIdentity(authority, {.name = "c", .admin = true})),
               "no client of");
  EXPECT_FAILS(outcome_with(*IssueServerIdentity(authority, {"localhost"})), "no client of");
}

}  // namespace

}  // namespace fedpress
