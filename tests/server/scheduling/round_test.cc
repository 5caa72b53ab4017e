#include "server/scheduling/round.h"

#include "server/modes/lateness_watch.h"
#include "server/scheduling/scheduler.h"
#include "server/telemetry/round_log.h"
#include "tests/support/support.h"

namespace fedpress {
namespace {

using namespace std::chrono_literals;
using Disposition = Round::Disposition;
using testing::ElementsAre;

constexpr Time kStart = Time() + 1h;
constexpr RoundRules kTwoOfThree{
    .clients_per_round = 3, .min_clients = 2, .timeout = 10min, .lease = 1min};

Round WithTasks(RoundRules rules = kTwoOfThree) {
  Round round(rules);
  for (const char* client : {"a", "b", "c"}) EXPECT_TRUE(round.Offer(client, kStart));
  return round;
}

TEST(Round, HandsOutItsPlacesAndClosesWhenTheyHaveDelivered) {
  Round round = WithTasks();
  EXPECT_FALSE(round.Offer("d", kStart));
  EXPECT_TRUE(round.Offer("a", kStart)) << "an app that restarts gets its task again";
  round.Accept("a", 1, kStart);
  round.Accept("b", 2, kStart);
  EXPECT_FALSE(round.Offer("a", kStart));
  EXPECT_EQ(round.WaitingFor(), "1 more update: 1 client is training, 0 places are free");
  round.Accept("c", 3, kStart);
  EXPECT_TRUE(round.ready_to_fold());
  EXPECT_EQ(round.DispositionOf("a", 1), Disposition::kAccepted);
  EXPECT_EQ(round.DispositionOf("a", 9), Disposition::kDuplicate);
  EXPECT_EQ(round.DispositionOf("d", 4), Disposition::kTooLate);
}

TEST(Round, LendsPlacesAheadOnlyWhileManyAreFree) {
  Round round({.clients_per_round = 100, .min_clients = 100});
  EXPECT_EQ(round.Lend(1, {.most = 20, .ahead = 8}, kStart), 28);
  EXPECT_EQ(round.Lend(1, {.most = 20, .ahead = 1000}, kStart), 40) << "a quarter of the rest";
  EXPECT_EQ(round.Lend(2, {.most = 57, .ahead = 1000}, kStart), 57);
  EXPECT_EQ(round.Lend(1, {.most = 20}, kStart), 20) << "it gives back what it has not used";
  EXPECT_EQ(round.Lend(2, {.most = 1000}, kStart), 80);
}

TEST(Round, ClosesAtTheTimeoutWithMinClients) {
  Round round = WithTasks();
  round.Accept("a", 1, kStart);
  round.Accept("b", 2, kStart);
  round.Tick(kStart + 9min);
  EXPECT_EQ(round.TimeLeft(kStart + 9min), 1min);
  round.Tick(kStart + 10min);
  EXPECT_TRUE(round.closed());
  EXPECT_THAT(round.absences(), ElementsAre(testing::FieldsAre("c", "late", "")));
}

TEST(Round, CountsItsTimeFromTheFirstTask) {
  Round round(kTwoOfThree);
  round.Tick(kStart + 5h);
  EXPECT_TRUE(round.Offer("a", kStart + 5h));
  EXPECT_EQ(round.TimeLeft(kStart + 5h), 10min);
}

TEST(Round, ClosesAfterTheGrace) {
  RoundRules rules = kTwoOfThree;
  rules.grace = 5s;
  Round round = WithTasks(rules);
  round.Accept("a", 1, kStart);
  round.Accept("b", 2, kStart + 20s);
  round.Tick(kStart + 24s);
  EXPECT_FALSE(round.closed());
  round.Tick(kStart + 25s);
  EXPECT_TRUE(round.closed());
}

TEST(Round, ShortOfMinClientsKeepsItsUpdatesAndReplacesHungClients) {
  Round round = WithTasks();
  round.Accept("a", 1, kStart);
  round.Renew("b", kStart + 10min);
  round.Tick(kStart + 10min);
  round.Renew("b", kStart + 10min);
  EXPECT_EQ(round.WaitingFor(),
            "1 more update to reach min_clients, past round_timeout: 1 client is training, 2 "
            "places are free");
  EXPECT_TRUE(round.Offer("d", kStart + 10min));
  EXPECT_TRUE(round.Offer("e", kStart + 10min));
  round.Accept("e", 2, kStart + 11min);
  EXPECT_TRUE(round.closed());
}

TEST(Round, GivesASilentClientsPlaceAwayButStillTakesItsUpdate) {
  Round round = WithTasks();
  round.Renew("a", kStart + 50s);
  round.Renew("b", kStart + 50s);
  round.Tick(kStart + 61s);
  EXPECT_TRUE(round.Offer("d", kStart + 61s));
  EXPECT_FALSE(round.Offer("e", kStart + 61s));
  EXPECT_EQ(round.DispositionOf("c", 1), Disposition::kWanted);
}

TEST(Round, LetsOthersGoFirstWhenATaskIsGivenBack) {
  Round round = WithTasks();
  round.Release("a", kStart);
  round.Renew("a", kStart);  // A renewal that was overtaken on the way.
  EXPECT_TRUE(round.has_free_place());
  EXPECT_FALSE(round.Offer("a", kStart + 1s));
  EXPECT_TRUE(round.Offer("a", kStart + Round::kRestAfterRelease));
}

TEST(Round, WaitsForUpdatesThatAreBeingStored) {
  Round round = WithTasks();
  round.Accept("a", 1, kStart);
  round.Accept("b", 2, kStart);
  round.BeginStoring("c");
  EXPECT_EQ(round.DispositionOf("d", 4), Disposition::kUndecided);
  round.Tick(kStart + 10min);
  EXPECT_TRUE(round.closed() && !round.ready_to_fold());
  EXPECT_EQ(round.DispositionOf("c", 3), Disposition::kUndecided);
  round.AbortStoring("c");
  EXPECT_TRUE(round.ready_to_fold());
}

class StoppedClock final : public Clock {
 public:
  Time Now() const override { return now; }
  void Sleep(Milliseconds longest) override { now += longest; }
  void Wake() override {}

  Time now = kStart;
};

class SchedulerTest : public testing::Test {
 protected:
  void CheckIn(const std::string& client) {
    scheduler_.AwaitTask({client, 50s, {}, [this, client](Scheduler::Answer answer) {
                            if (answer.kind == Scheduler::Answer::Kind::kTask)
                              given_.push_back(client);
                          }});
  }

  void Open(uint64_t version) {
    scheduler_.Open(
        {.version = version, .rules = {.clients_per_round = 1, .lease = 1h}, .seed = version});
    scheduler_.Admit();
  }

  StoppedClock clock_;
  Scheduler scheduler_{clock_};
  std::vector<std::string> given_;
};

TEST_F(SchedulerTest, DrawsUniformlyAmongThoseWhoWait) {
  const std::vector<std::string> clients = {"first", "second", "third", "last"};
  for (const std::string& client : clients) CheckIn(client);
  for (uint64_t version = 1; version <= 4000; ++version) {
    Open(version);
    scheduler_.EndStoring(given_.back(), version, /*stored=*/true);
    CheckIn(given_.back());
  }
  for (const std::string& client : clients)
    EXPECT_NEAR(static_cast<double>(std::ranges::count(given_, client)), 1000, 100);
}

TEST_F(SchedulerTest, WaitsToTellClientsOfEarlierRoundsThatTheJobIsFinished) {
  Open(1);
  CheckIn("early");
  Open(2);
  scheduler_.Finish();
  EXPECT_FALSE(scheduler_.EveryoneKnowsOfFinish());
  CheckIn("early");
  EXPECT_TRUE(scheduler_.EveryoneKnowsOfFinish());
}

TEST(LatenessWatch, WarnsOnceAboutAClientThatIsAlwaysLate) {
  LatenessWatch watch;
  const std::vector<Absence> both = {{"slow", "late"}, {"unlucky", "late"}, {"busy", "gave back"}};
  EXPECT_TRUE(watch.Note({.round = 1, .absences = both}).empty());
  EXPECT_TRUE(
      watch.Note({.round = 2, .participants = {{"unlucky"}}, .absences = {both[0], both[2]}})
          .empty());
  EXPECT_THAT(watch.Note({.round = 3, .absences = both}), ElementsAre("slow"));
  EXPECT_TRUE(watch.Note({.round = 4, .absences = both}).empty());
}

}  // namespace
}  // namespace fedpress
