// The SDK as an app sees it, against a real server.

#include <atomic>
#include <cmath>
#include <future>
#include <thread>

#include "tests/federation/federation.h"

namespace fedpress {
namespace {

using namespace std::chrono_literals;
using testing::Each;
using testing::HasSubstr;

Model ZeroMatrix() { return ModelOf({{"w", MakeTensor({2, 1000}, std::vector<float>(2000))}}); }

std::vector<double> WeightsAfter(const Federation& job, uint32_t round) {
  return AsDoubles(job.ModelAfter(round).tensors.at("w"));
}

TEST(Client, GetsTheJobsConfigAndLearnsOfItsEnd) {
  const Federation job(ZeroMatrix(), R"(
    rounds = 1
    clients_per_round = 1
    [job.config]
    rate = 0.05
    epochs = 3
    augment = true
    note = "größe"
    schedule = { steps = [1, 2.5], from = 2026-01-31 })");
  Client client = job.Join("a");
  Task task = NextTask(client);
  EXPECT_TRUE(task.round() == 1 && task.rounds() == 1 && task.kind() == TaskKind::kTrain);
  EXPECT_TRUE(task.time_left() > 9min && task.time_left() <= 10min);
  const Config& config = task.config();
  EXPECT_EQ(*config.Number("rate"), 0.05);
  EXPECT_EQ(*config.Integer("epochs"), 3);
  EXPECT_EQ(*config.Number("epochs"), 3);
  EXPECT_TRUE(*config.Boolean("augment"));
  EXPECT_EQ(*config.Text("note"), "größe");
  const auto& schedule = std::get<Config>(config.Find("schedule")->value);
  EXPECT_EQ(*schedule.Text("from"), "2026-01-31");
  EXPECT_EQ(std::get<double>(
                std::get<std::vector<ConfigValue>>(schedule.Find("steps")->value).at(1).value),
            2.5);
  EXPECT_FAILS(config.Integer("rate"), "expected an integer, got a number");
  EXPECT_FAILS(config.Number("epoch"), "did you mean \"epochs\"");

  EXPECT_TRUE(task.Submit(*task.Fetch(), {1})->accepted);
  EXPECT_FALSE(client.NextTask()->has_value());
  EXPECT_FAILS(task.Submit(ZeroMatrix(), {1}), "has ended");
}

TEST(Client, RefusesABadUpdateWithTheCauseAndKeepsTheTaskOpen) {
  const Federation job(ZeroMatrix(), "clients_per_round = 1");
  Client client = job.Join("a");
  Task task = NextTask(client);
  EXPECT_FAILS(task.Submit(ZeroMatrix(), {1}), "fetch them first");
  Model weights = *task.Fetch();
  const Tensor good = weights.tensors.at("w");
  EXPECT_FAILS(task.Submit({}, {1}), "\"w\" is missing");
  EXPECT_FAILS(task.Submit(ModelOf({{"w", good}, {"v", good}}), {1}), "no tensor \"v\"");
  EXPECT_FAILS(task.Submit(ModelOf({{"w", MakeTensor({1000, 2}, Gaussian(2000, 1))}}), {1}),
               "\"w\": expected F32[2, 1000], got F32[1000, 2]");
  EXPECT_FAILS(task.Submit(ModelOf({{"w", MakeTensor({2, 1000}, std::vector(2000, 1))}}), {1}),
               "got I32");
  EXPECT_FAILS(task.Submit(ModelOf({{"w", MakeTensor({2, 1000}, std::vector(2000, 1e300))}}), {1}),
               "\"w\"", "range of F32");
  EXPECT_FAILS(task.Submit(weights, {-1}), "example count");
  EXPECT_FAILS(task.Submit(weights, {1, {{"a\nb", 1}}}), "metric name");
  for (const float bad : {NAN, INFINITY}) {
    weights.tensors.at("w").values<float>().back() = bad;
    EXPECT_FAILS(task.Submit(weights, {1}), "\"w\"", "finite");
  }
  weights = ZeroMatrix();
  Add({2})(weights);
  EXPECT_TRUE(task.Submit(weights, {1})->accepted);
  EXPECT_THAT(WeightsAfter(job, 1), Each(2));
}

TEST(Client, IsToldWhichCodecsAStrictJobWants) {
  const Federation job(ZeroMatrix(), "[compression]\nupload = 'quant'");
  EXPECT_FAILS(job.Join("old", {"none"}).NextTask(), "uploading tensor \"w\"", "wants: quant");
  EXPECT_THAT(job.Log(), HasSubstr("refused a check-in from old"));
}

TEST(Client, RefusesOptionsThatCouldNeverWork) {
  EXPECT_FAILS(Client::Create({.server = "localhost", .insecure = true, .name = "a"}), "server");
  EXPECT_FAILS(Client::Create({.server = "localhost:1", .insecure = true}), "name");
  EXPECT_FAILS(Client::Create({.server = "localhost:1"}), "fedpress enroll");
  EXPECT_FAILS(
      Client::Create({.server = "localhost:1", .insecure = true, .name = "a", .codecs = {"qant"}}),
      "did you mean \"quant\"");
}

TEST(Client, TooLateIsNoErrorAndLeavesNoResidual) {
  const Federation job(ZeroMatrix(), "clients_per_round = 3\nmin_clients = 1\ngrace = '0s'");
  Client slow = job.Join("slow");
  Client slower = job.Join("slower");
  Client fast = job.Join("fast");
  Task fetched = NextTask(slow);
  Task unfetched = NextTask(slower);
  Model weights = *fetched.Fetch();
  EXPECT_FALSE(fetched.cancelled());
  TakePart(fast, Add({1}));
  ASSERT_TRUE(Eventually([&] { return fetched.cancelled(); }));

  Add(Gaussian(2000, 1))(weights);
  const Receipt receipt = *fetched.Submit(weights, {1});
  EXPECT_FALSE(receipt.accepted);
  EXPECT_THAT(receipt.reason, HasSubstr("too late"));
  EXPECT_FALSE(unfetched.Submit(*unfetched.Fetch(), {1})->accepted);

  TakePart(slow, Add({1}));
  EXPECT_THAT(WeightsAfter(job, 2), Each(2));
}

TEST(Client, GivesAnAbandonedTaskToAnother) {
  const Federation job(ZeroMatrix(), "clients_per_round = 1\ntask_lease = '1h'");
  Client a = job.Join("a");
  Client b = job.Join("b");
  NextTask(a);
  TakePart(b, Add({1}));
  EXPECT_THAT(WeightsAfter(job, 1), Each(1));
}

TEST(Client, KeepsItsPlaceWhileItTrainsForManyLeases) {
  const Federation job(ZeroMatrix(), "clients_per_round = 1\ntask_lease = '1s'");
  Client a = job.Join("a");
  Client b = job.Join("b");
  Task task = NextTask(a);
  auto other = std::async(std::launch::async, [&] { return NextTask(b).round(); });
  std::this_thread::sleep_for(2500ms);
  EXPECT_TRUE(task.Submit(*task.Fetch(), {1})->accepted);
  EXPECT_EQ(other.get(), 2);
}

TEST(Client, DeliversWhatItTrainedWhileTheServerRestarted) {
  Federation job(ZeroMatrix(), "clients_per_round = 1");
  std::atomic<bool> warned = false;
  ClientOptions options = job.Options("a");
  options.log = [&](LogLevel level, std::string_view) {
    warned = warned || level == LogLevel::kWarning;
  };
  Client client = *Client::Create(options);
  Task task = NextTask(client);
  Model weights = *task.Fetch();
  job.Stop();
  Add({3})(weights);
  auto receipt = std::async(std::launch::async, [&] { return *task.Submit(weights, {1}); });
  EXPECT_TRUE(Eventually([&] { return warned.load(); }));
  job.Start();
  EXPECT_TRUE(receipt.get().accepted);
  EXPECT_THAT(WeightsAfter(job, 1), Each(3));
}

TEST(Client, KeepsAnUndeliveredUpdateAndSettlesItFirst) {
  Federation job(ZeroMatrix(), "clients_per_round = 1");
  ClientOptions options = job.Options("a");
  options.give_up_after = 100ms;
  Client client = *Client::Create(options);
  Task task = NextTask(client);
  Model weights = *task.Fetch();
  Add({3})(weights);
  job.Stop();
  EXPECT_EQ(task.Submit(weights, {1}).status().code(), StatusCode::kUnavailable);
  job.Start();
  EXPECT_TRUE(Eventually([&] {
    const auto next = client.NextTask();
    return next.ok() && next->value().round() == 2;
  }));
  EXPECT_THAT(WeightsAfter(job, 1), Each(3));
}

TEST(Client, GivesBackAnUndeliveredUpdateUnlessTheServerMayHaveIt) {
  Federation job(ZeroMatrix(), "clients_per_round = 1");
  ClientOptions options = job.Options("a");
  options.give_up_after = 0ms;
  options.state_dir = job.dir / "device";
  {
    Client client = *Client::Create(options);
    Task task = NextTask(client);
    Model weights = *task.Fetch();
    Add({100})(weights);
    job.Stop();
    EXPECT_EQ(task.Submit(weights, {1}).status().code(), StatusCode::kUnavailable);
    ASSERT_OK(task.TryGiveBack());
  }
  job.Start();

  std::optional<Client> client;
  options.progress = [&](const Progress& now) {
    if (now.direction == Direction::kUpload) client->Interrupt();
  };
  client = *Client::Create(options);
  Task task = NextTask(*client);
  ASSERT_EQ(task.round(), 1);
  Model weights = *task.Fetch();
  Add({1})(weights);
  if (!task.Submit(weights, {1}).ok()) {  // The receipt may win the race.
    EXPECT_FAILS(task.TryGiveBack(), "may already have its update");
    EXPECT_TRUE(Eventually([&] { return task.Submit(weights, {1}).ok(); }));
  }
  EXPECT_THAT(WeightsAfter(job, 1), Each(1));
}

TEST(Client, TakesTheUpdateAgainstTheCopyThatWasTrained) {
  const Federation job(ModelOf({{"w", FloatTensor(DType::kBF16, {2000}, Gaussian(2000, 1))}}),
                       "clients_per_round = 1");
  Client client = job.Join("a");
  Task task = NextTask(client);
  Model wide = ModelOf({{"w", MakeTensor({2000}, std::vector<float>(2000))}});
  ASSERT_OK(task.FetchInto(wide));
  ASSERT_OK(task.Fetch());  // In bf16, as an app might for a reference.
  EXPECT_TRUE(task.Submit(wide, {1})->accepted);
  EXPECT_EQ(job.AwaitRound(1).head.master.sha256,
            job.AwaitRound(1).ReadCommit(job.AwaitRound(1).head.parent.value())->master.sha256);
}

TEST(Client, GetsUncompressedWhatItsCodecCannotCarry) {
  Model first = ZeroMatrix();
  Add({1e6, 1})(first);
  const Federation job(first, "[compression]\ndownload = 'fp16'");
  Client client = job.Join("a");
  EXPECT_TRUE(SameTensors(*NextTask(client).Fetch(), first));
  EXPECT_THAT(job.Log(), HasSubstr("\"w\" travels uncompressed, since fp16 failed"));
}

TEST(Client, GetsANewTaskWhenTheServerReturnsWithOtherCodecs) {
  Federation job(ZeroMatrix(), "rounds = 1\nclients_per_round = 1");
  Client client = job.Join("a");
  Task task = NextTask(client);
  const Model weights = *task.Fetch();
  job.settings += "\n[compression]\nupload = 'fp16'";
  job.Start();
  EXPECT_THAT(task.Submit(weights, {1})->reason, HasSubstr("codecs have changed"));
  TakePart(client, Add({1}));
  EXPECT_THAT(WeightsAfter(job, 1), Each(1));
}

TEST(Client, EndsCleanlyWhenTheServerHasLeftAfterTheLastRound) {
  Federation job(ZeroMatrix(), "rounds = 2\nclients_per_round = 2\nmin_clients = 1\ngrace = '0s'");
  Client slow = job.Join("slow");
  Client fast = job.Join("fast");
  TakePart(slow, Add({1}));
  Task task = NextTask(slow);
  TakePart(fast, Add({1}));
  ASSERT_TRUE(Eventually([&] { return task.cancelled(); }));
  job.Stop();
  EXPECT_FALSE(task.Submit(*task.Fetch(), {1})->accepted);
  EXPECT_FALSE(slow.NextTask()->has_value());
}

TEST(Client, CanBeCancelledFromAnotherThread) {
  Federation job(ZeroMatrix(), "clients_per_round = 1");
  Client holder = job.Join("holder");
  Task task = NextTask(holder);
  const auto expect_cancellable = [&] {
    Client client = job.Join("a");
    auto waiting = std::async(std::launch::async, [&] { return client.NextTask().status(); });
    EXPECT_EQ(waiting.wait_for(200ms), std::future_status::timeout);
    client.Cancel();
    EXPECT_EQ(waiting.get().code(), StatusCode::kCancelled);
  };
  expect_cancellable();  // In a long poll.
  job.Stop();
  expect_cancellable();  // Between retries.
  holder.Cancel();
  EXPECT_TRUE(task.cancelled());
  EXPECT_EQ(task.Fetch().status().code(), StatusCode::kCancelled);
}

TEST(Client, FetchesFrozenTensorsOnceAndLocalOnesNever) {
  const Tensor base = MakeTensor({50'000}, Gaussian(50'000, 1));
  Model first = ZeroMatrix();
  first.tensors.emplace("base", base);
  first.tensors.emplace("mine", base);
  const Federation job(first, R"(
    clients_per_round = 1
    [[layer]]
    match = "base"
    role = "frozen"
    [[layer]]
    match = "mine"
    role = "local")");
  Client client = job.Join("a");
  for (uint32_t round = 1; round <= 2; ++round) {
    TakePart(client, [&](Model& weights) {
      EXPECT_EQ(AsDoubles(weights.tensors.at("base")), AsDoubles(base));
      EXPECT_FALSE(weights.tensors.contains("mine"));
      weights.tensors.at("base").values<float>()[0] = NAN;
    });
    const Traffic traffic = job.AwaitRound(round).head.record.traffic;
    EXPECT_NEAR(traffic.down, round == 1 ? 202'000 : 2000, 200);
    EXPECT_NEAR(traffic.up, 2000, 200);
  }
  EXPECT_TRUE(SameTensors(job.ModelAfter(2), first));
}

}  // namespace
}  // namespace fedpress
