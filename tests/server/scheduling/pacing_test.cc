#include <cmath>
#include <utility>

#include "core/hash.h"
#include "server/modes/privacy/secret_draw.h"
#include "tests/server/scheduling/virtual_fleet.h"
#include "tests/support/support.h"

namespace fedpress {
namespace {

using namespace std::chrono_literals;
using Habit = VirtualFleet::Habit;

constexpr Time kMorning = Time() + 1h;

RoundRules CohortOf(size_t clients) {
  return {.clients_per_round = clients, .min_clients = clients, .max_waiting = 100};
}

// Rounds take half as long again as their slowest device, at five check-ins for each place at most.
void ExpectSteady(VirtualFleet& fleet, double cohort, Milliseconds time = 600s) {
  const VirtualFleet::Tally tally = fleet.Run(time);
  EXPECT_LT(Seconds(time) / tally.rounds, 2.1 * Seconds(VirtualFleet::kTraining));
  EXPECT_EQ(tally.updates, tally.rounds * cohort);
  EXPECT_LT(tally.check_ins / tally.rounds, 5 * cohort);
  EXPECT_EQ(tally.most_waiting, 0);
}

TEST(Pacing, LoadFollowsTheCohortAndNotTheFleet) {
  for (const size_t devices : {500, 5000, 30'000}) {
    SCOPED_TRACE(devices);
    VirtualFleet fleet(CohortOf(20));
    fleet.Add(200, Habit::kWaits, 10s);
    fleet.Run(100s);
    fleet.Add(devices - 200, Habit::kWaits, 60s);
    fleet.Run(70s);
    ExpectSteady(fleet, 20);
    const auto size = static_cast<double>(devices);
    EXPECT_NEAR(static_cast<double>(fleet.scheduler().fleet().sleeping), size, size / 5);
    EXPECT_LT(fleet.scheduler().Present().size(), 10'200);
    EXPECT_LT(fleet.scheduler().RememberPacing().lanes[0].size(), 60);
  }
}

TEST(Pacing, ASmallFleetInLongPollsIsNeverSentAway) {
  VirtualFleet fleet(CohortOf(10));
  fleet.Add(100, Habit::kWaits);
  const VirtualFleet::Tally tally = fleet.Run(1200s);
  EXPECT_GE(tally.rounds, 100) << "a round takes no longer than its slowest client";
  EXPECT_EQ(fleet.scheduler().fleet().sleeping, 0);
}

struct Mix {
  size_t waiting;
  size_t asking;
  size_t cohort;
};
class EqualChance : public testing::TestWithParam<Mix> {};

TEST_P(EqualChance, ForThoseWhoAskBrieflyAndThoseWhoWait) {
  const auto [waiting, asking, cohort] = GetParam();
  VirtualFleet fleet(CohortOf(cohort));
  fleet.Add(waiting, Habit::kWaits, 1s);
  fleet.Add(asking, Habit::kAsks, 1s);
  fleet.Run(8000s);
  EXPECT_NEAR(fleet.MeanUpdates(Habit::kAsks) / fleet.MeanUpdates(Habit::kWaits), 1, 0.15);
}

INSTANTIATE_TEST_SUITE_P(Pacing, EqualChance,
                         testing::Values(Mix{4, 1, 2}, Mix{5, 5, 10}, Mix{20, 20, 4}, Mix{30, 2, 3},
                                         Mix{3, 60, 5}, Mix{300, 300, 10}));

TEST(Pacing, TurnsAreNoMoreUnevenThanInAFairDrawAndAskingOftenGainsNothing) {
  VirtualFleet fleet(CohortOf(50));
  fleet.Add(2000, Habit::kAsks, 10s);
  fleet.Add(10, Habit::kPesters, 10s);
  fleet.Run(300s);
  fleet.ForgetUpdates();
  fleet.Run(6000s);
  const double mean = fleet.MeanUpdates(Habit::kAsks);
  double chi_squared = 0;
  for (const VirtualFleet::Device& device : fleet.devices())
    chi_squared += std::pow(device.updates - mean, 2) / mean;
  EXPECT_LT(chi_squared, 2009 + 3 * std::sqrt(2 * 2009));
  EXPECT_LT(fleet.MeanUpdates(Habit::kPesters), mean + 3 * std::sqrt(mean / 10));
}

class LargeFleet : public testing::Test {
 protected:
  static constexpr size_t kDevices = 6000;

  LargeFleet() {
    fleet_.Add(kDevices, Habit::kWaits, 200s);
    fleet_.Run(1000s);
  }

  VirtualFleet fleet_{CohortOf(40)};
};

TEST_F(LargeFleet, KeepsItsPaceOverARestart) {
  fleet_.Restart(30s, /*keeps_calendar=*/true);
  fleet_.Run(30s);
  ExpectSteady(fleet_, 40);
}

TEST_F(LargeFleet, SpreadsAllWhoWokeDuringALongOutage) {
  fleet_.Restart(1000s, /*keeps_calendar=*/false);
  EXPECT_LT(fleet_.Run(1060s).check_ins, kDevices + 800) << "each comes once";
  ExpectSteady(fleet_, 40);
}

TEST_F(LargeFleet, HasAtMostTwiceTheLoadIfTheCalendarIsLost) {
  const double usual = fleet_.Run(300s).check_ins;
  fleet_.Restart(1s, /*keeps_calendar=*/false);
  for (int i = 0; i < 3; ++i) EXPECT_LT(fleet_.Run(300s).check_ins, 2.1 * usual);
  ExpectSteady(fleet_, 40);
}

TEST_F(LargeFleet, DrawsNoMoreLoadWhilePausedAndGoesOnAtOnce) {
  const double usual = fleet_.Run(500s).check_ins;
  fleet_.scheduler().SetPaused(true);
  for (int i = 0; i < 4; ++i) EXPECT_LT(fleet_.Run(500s).check_ins, usual);
  fleet_.scheduler().SetPaused(false);
  ExpectSteady(fleet_, 40, 200s);
}

TEST_F(LargeFleet, FillsItsRoundsWhenNineInTenVanish) {
  for (size_t i = 0; i < kDevices; ++i) {
    if (i % 10 != 0) fleet_.devices()[i].habit = Habit::kGone;
  }
  EXPECT_GE(fleet_.Run(200s).rounds, 4);
  EXPECT_GE(fleet_.Run(400s).rounds, 17);
}

TEST_F(LargeFleet, FillsItsRoundsWhenTheCohortGrowsFivefold) {
  const Pacer::Memory memory = fleet_.scheduler().RememberPacing();
  fleet_.scheduler().SetPacing({CohortOf(200)}, memory);
  fleet_.configure = [](Scheduler::Opening& opening) { opening.rules = CohortOf(200); };
  fleet_.Run(400s);
  ExpectSteady(fleet_, 200, 300s);
}

TEST(Pacing, AStalledRoundDrawsEverLess) {
  VirtualFleet fleet(CohortOf(20));
  fleet.Add(500, Habit::kAsks, 10s);
  fleet.Run(200s);
  const double usual = fleet.Run(500s).check_ins;
  fleet.configure = [](Scheduler::Opening& opening) { opening.rules.wait = 1h; };
  const double at_first = fleet.Run(500s).check_ins;
  EXPECT_LT(at_first, usual / 2);
  EXPECT_LT(fleet.Run(500s).check_ins, at_first);
}

TEST(Pacing, DevicesThatComeLateStillFillTheRounds) {
  VirtualFleet fleet(CohortOf(20));
  fleet.Add(3000, Habit::kAsksLate, 60s);
  fleet.Run(1000s);
  ExpectSteady(fleet, 20, 2000s);
}

TEST(Pacing, AsynchronousRoundsKeepTheirPlacesBusy) {
  RoundRules rules = CohortOf(10);
  rules.max_staleness = 50;
  rules.concurrency = 50;
  VirtualFleet fleet(rules);
  fleet.Add(3000, Habit::kWaits, 30s);
  fleet.Run(100s);
  const VirtualFleet::Tally tally = fleet.Run(500s);
  EXPECT_GT(tally.updates, 0.9 * 50 * 500s / VirtualFleet::kTraining);
  EXPECT_LT(tally.check_ins / tally.rounds, 5 * 10);
}

TEST(Pacing, AFewEvaluatorsAreNotLostAmongManyTrainers) {
  VirtualFleet fleet(CohortOf(20), /*evaluators=*/10);
  fleet.Add(5000, Habit::kWaits, 30s);
  fleet.Add(200, Habit::kEvaluates, 30s);
  fleet.Run(100s);
  const VirtualFleet::Tally tally = fleet.Run(1100s);
  EXPECT_GE(tally.evaluations, 9);
  EXPECT_EQ(tally.reports, 10 * tally.evaluations);
  EXPECT_EQ(tally.most_waiting, 0);
}

TEST(Pacing, NoDeviceTrainsTwiceWithinTheGap) {
  for (const Habit habit : {Habit::kWaits, Habit::kAsks, Habit::kPesters}) {
    for (const size_t devices : {20, 120}) {
      RoundRules rules = CohortOf(10);
      rules.min_gap = 300s;
      VirtualFleet fleet(rules);
      fleet.Add(devices, habit, 10s);
      fleet.Run(1500s);
      EXPECT_GT(fleet.MeanUpdates(habit), 2.5);
      for (const VirtualFleet::Device& device : fleet.devices()) {
        for (size_t i = 1; i < device.delivered_at.size(); ++i)
          EXPECT_GE(device.delivered_at[i] - device.delivered_at[i - 1], 300s);
      }
    }
  }
}

TEST(Pacing, OfASampledFleetOnlyThoseComeWhoAreDrawnAndAllOfThem) {
  constexpr size_t kDevices = 2000;
  RoundRules rules = CohortOf(20);
  rules.timeout = 30s;
  rules.takes_all = true;
  const SecretDraw draws("key", 0.01);
  uint32_t open = 0;
  VirtualFleet fleet(rules);
  fleet.configure = [&](Scheduler::Opening& opening) {
    const uint32_t round = open = opening.round;
    opening.is_drawn = [&, round](const std::string& name) { return draws.IsDrawn(name, round); };
    opening.rounds_until_drawn = [&, round](const std::string& name) {
      return draws.Next(name, round) - round - 1;
    };
  };
  fleet.Add(kDevices, Habit::kWaits, 10s);
  fleet.Run(152s);
  fleet.ForgetUpdates();
  const uint32_t first = open;
  const VirtualFleet::Tally tally = fleet.Run(1800s);
  EXPECT_LT(tally.check_ins / tally.rounds, 5 * 20);
  for (size_t device = 0; device < kDevices; ++device) {
    int drawn = 0;
    for (uint64_t round = first - 1;
         (round = draws.Next(std::to_string(device), static_cast<uint32_t>(round))) < open;)
      ++drawn;
    EXPECT_EQ(fleet.devices()[device].updates, drawn) << device;
  }
}

TEST(SecretDraw, IsAnIndependentTrialForEachClientAndRound) {
  constexpr int kClients = 4000;
  constexpr uint32_t kRounds = 12;
  constexpr double kRate = 0.3;  // So a block has four rounds.
  const SecretDraw draws("key", kRate);
  std::vector<int> drawn(kRounds + 1);
  std::vector<int> drawn_again(kRounds + 1);
  for (int client = 0; client < kClients; ++client) {
    const std::string name = std::to_string(client);
    bool was_drawn = false;
    for (uint32_t round = 0; round <= kRounds; ++round) {
      const bool is_drawn = draws.IsDrawn(name, round);
      ASSERT_TRUE(round == 0 || is_drawn == (draws.Next(name, round - 1) == round));
      drawn[round] += is_drawn ? 1 : 0;
      drawn_again[round] += std::exchange(was_drawn, is_drawn) && is_drawn ? 1 : 0;
    }
  }
  const auto expect_share = [](int count, double chance) {
    EXPECT_NEAR(count, kClients * chance, 4 * std::sqrt(kClients * chance * (1 - chance)));
  };
  for (uint32_t round = 1; round <= kRounds; ++round) {
    expect_share(drawn[round], kRate);
    expect_share(drawn_again[round], kRate * kRate);
  }
  EXPECT_GT(SecretDraw("key", 1e-300).Next("a", 1), UINT32_MAX);
}

TEST(Calendar, SpreadsTenMillionDevicesInAHundredSlots) {
  const Calendar::Demand demand{.per_second = 25, .soonest = 30s, .latest = 7 * 24h};
  Calendar calendar(kMorning, {{kMorning + 111h, 1e7}});
  const Time at = calendar.Book(demand, 0ms, 0.5);
  EXPECT_GT(at, kMorning + 111h);
  EXPECT_LT(calendar.slots().size(), 100);
  EXPECT_NEAR(calendar.Advance(kMorning + 1h), 25 * 3600, 100);
}

TEST(Calendar, SendsNobodyAwayForLongerThanAllowed) {
  const Calendar::Demand demand{.per_second = 1, .soonest = 1s, .latest = 100s};
  Calendar calendar(kMorning, {});
  for (uint64_t i = 0; i < 1000; ++i) {
    const double lot = static_cast<double>(RandomBits(1, i)) * 0x1p-64;
    EXPECT_LE(calendar.Book(demand, i % 2 == 0 ? 0s : 1000s, lot), kMorning + 100s);
  }
}

TEST(Appointments, ForgetThoseLastWhoHaveComeEarly) {
  Appointments appointments(kMorning);
  const auto in_one_bucket = [](uint64_t number) { return number << 41; };
  appointments.Set(in_one_bucket(1), kMorning + 1min, kMorning);
  appointments.NoteEarly(in_one_bucket(1));
  for (uint64_t other = 2; other <= 20; ++other)
    appointments.Set(in_one_bucket(other), kMorning + other * 1min, kMorning);
  EXPECT_EQ(appointments.Find(in_one_bucket(1)), kMorning + 1min);
  EXPECT_EQ(appointments.Find(in_one_bucket(13)), std::nullopt);
  EXPECT_EQ(appointments.Find(in_one_bucket(14)), kMorning + 14min);
}

TEST(Rests, AreListedInBatchesAndForgottenOnceOver) {
  Rests rests;
  const std::vector<Rests::Rest> added = {{Rests::IdOf("a"), kMorning + 1s},
                                          {Rests::IdOf("b"), kMorning + 2s},
                                          {Rests::IdOf("a"), kMorning + 3s}};
  rests.Add(added);
  EXPECT_FALSE(rests.From(0, 2).is_last);
  rests.DropEnded(kMorning + 2s);
  EXPECT_EQ(rests.size(), 1);
  EXPECT_EQ(rests.Until("a"), kMorning + 3s);
  const Rests::Batch batch = rests.From(1, 2);
  EXPECT_EQ(batch.rests.size(), 1);
  EXPECT_EQ(batch.next, 3);
  EXPECT_TRUE(batch.is_last);
}

}  // namespace
}  // namespace fedpress
