// The server without its transport, given what no well-behaved SDK would send.

#include "server/host/job.h"

#include <atomic>
#include <cmath>
#include <future>
#include <set>
#include <thread>

#include "compression/chunking.h"
#include "core/errors.h"
#include "fedpress/safetensors.h"
#include "server/host/start_up.h"
#include "tests/support/plain_calls.h"
#include "tests/support/test_job.h"

namespace fedpress {
namespace {

using namespace std::chrono_literals;
using testing::Each;

class JobTest : public testing::Test {
 protected:
  JobTest() { EXPECT_OK(Restart()); }

  Status Restart() {
    server_.reset();
    ASSIGN_OR_RETURN(server_, job_.Open());
    server_->Start("nowhere");
    return {};
  }

  Caller TaskFor(const std::string& name) { return fedpress::TaskFor(*server_, name); }

  Result<Verdict> Send(const Caller& caller, const std::vector<std::string>& frames,
                       const Report& report = {.examples = 1}, uint64_t update_id = 1) {
    return Deliver(*server_, caller, frames, report, update_id);
  }

  void RunRound(float a, float b, int64_t examples = 1) {
    EXPECT_EQ(*Send(TaskFor("a"), PlainUpdate(a), {examples}), Verdict::kAccepted);
    EXPECT_EQ(*Send(TaskFor("b"), PlainUpdate(b), {examples}), Verdict::kAccepted);
  }

  std::vector<double> WeightsAfter(uint32_t round) {
    return AsDoubles(job_.ModelAfter(round).tensors.at("w"));
  }

  size_t SpoolFiles() const {
    size_t count = 0;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(job_.dir / "state")) {
      count += entry.path().parent_path().filename().string().starts_with("spool-") ? 1 : 0;
    }
    return count;
  }

  TestJob job_{ZeroModel(), "clients_per_round = 2"};
  std::unique_ptr<Job> server_;
};

TEST_F(JobTest, RefusesBadUpdatesWithTheCauseAndGoesOnUnharmed) {
  const Caller a = TaskFor("a");
  EXPECT_FAILS(Send(a, {}), "\"w\" is missing");
  EXPECT_FAILS(Send(a, {FirstChunk(9)}), "\"w\" is missing from chunk 1");
  EXPECT_FAILS(Send(a, {PlainRecord(7, 0, {9})}), "unknown tensor");
  EXPECT_FAILS(Send(a, {FirstChunk(9), PlainRecord(0, 1, {9})}), "\"w\"", "40 bytes, got 4");
  EXPECT_FAILS(Send(a, {FirstChunk(9), LastChunk(NAN)}), "\"w\"", "NaN");
  EXPECT_FAILS(Send(a, {FirstChunk(9), LastChunk(INFINITY)}), "\"w\"", "infinity");
  EXPECT_FAILS(Send(a, {FirstChunk(9), LastChunk(9) + LastChunk(9)}), "nothing more");
  EXPECT_FAILS(Send(a, {FirstChunk(9).replace(5000, 1, "x")}), "checksum");
  EXPECT_FAILS(Send(a, {std::string(kMaxFrameBytes + 8, 'x')}), "a frame may have");
  EXPECT_FAILS(Send(a, PlainUpdate(9), {.examples = -1}), "example count", "-1");
  EXPECT_FAILS(Send(a, PlainUpdate(9), {1, {{"loss", NAN}}}), "\"loss\"", "finite");
  EXPECT_EQ(SpoolFiles(), 0);
  RunRound(1, 2);
  EXPECT_THAT(WeightsAfter(1), Each(1.5));
}

TEST_F(JobTest, RefusesANonFiniteCodecScale) {
  Caller a{.name = "a", .capabilities = Capabilities{.upload = {2}}.Serialize()};
  std::promise<std::string> token;
  server_->api().clients.CheckIn(
      a, 1min, {}, [&](const auto& reply) { token.set_value(std::get<Offer>(*reply).token); });
  a.token = token.get_future().get();

  const std::vector<float> values(kChunkElements, 1.25F);
  const auto encoder = *TensorEncoder::Plan(
      *ParseCodecSpec("quant", {}), {*TensorType::Of(DType::kF32, {kChunkElements}), DType::kF32,
                                     std::as_bytes(std::span(values))});
  std::string payload(AsText(*encoder.Encode(0)));
  Put(NAN, std::as_writable_bytes(std::span(payload)),
      payload.find(AsText(std::as_bytes(std::span(values).first(1)))));
  EXPECT_FAILS(Send(a, {std::string(AsText(SerializeRecord({0, 0, 2, AsBytes(payload)})))}),
               "\"w\"", "nan");
}

TEST_F(JobTest, RepeatsAReceiptEvenAfterTheRoundAndARestart) {
  const Caller a = TaskFor("a");
  EXPECT_EQ(*Send(a, PlainUpdate(1)), Verdict::kAccepted);
  EXPECT_EQ(*Send(a, PlainUpdate(1)), Verdict::kAccepted);
  EXPECT_EQ(*Send(a, PlainUpdate(9), {1}, /*update_id=*/2), Verdict::kDuplicate);
  EXPECT_EQ(*Send(TaskFor("b"), PlainUpdate(3)), Verdict::kAccepted);
  EXPECT_THAT(WeightsAfter(1), Each(2));
  ASSERT_OK(Restart());
  EXPECT_EQ(*Send(a, PlainUpdate(1)), Verdict::kAccepted);
  EXPECT_EQ(*Send(a, PlainUpdate(9), {1}, /*update_id=*/2), Verdict::kDuplicate);
  EXPECT_EQ(SpoolFiles(), 0);
}

TEST_F(JobTest, KeepsSpooledUpdatesAndTasksThroughARestart) {
  RunRound(1, 1);
  const Caller b = TaskFor("b");
  EXPECT_EQ(*Send(TaskFor("a"), PlainUpdate(4), {3}), Verdict::kAccepted);
  ASSERT_OK(Restart());
  EXPECT_EQ(*Send(b, PlainUpdate(8), {1}), Verdict::kAccepted);
  EXPECT_THAT(WeightsAfter(2), Each(6));
  EXPECT_THAT(WeightsAfter(1), Each(1));
}

TEST_F(JobTest, DoesNotRepeatTheReceiptOfAnUpdateThatWasRolledBack) {
  const Caller a = TaskFor("a");
  RunRound(1, 3);
  job_.AwaitRound(1);
  EXPECT_EQ(*Send(a, PlainUpdate(1)), Verdict::kAccepted);
  ASSERT_OK(server_->api().admins.RollBack(0));
  EXPECT_EQ(*Send(a, PlainUpdate(1)), Verdict::kTooLate);
}

TEST_F(JobTest, RepeatsTheReceiptOfAnEvaluationThatRollbacksHaveKept) {
  job_.settings += "\n[evaluation]\nevery = 1\nclients = 1";
  ASSERT_OK(Restart());
  const Caller evaluator{
      .name = "e", .capabilities = Capabilities{.trains = false, .evaluates = true}.Serialize()};
  const auto evaluate = [&] {
    Caller task = evaluator;
    task.token = std::get<Offer>(*CheckIn(*server_, evaluator, 1min)).token;
    EXPECT_EQ(*Send(task, {}), Verdict::kAccepted);
    return task;
  };
  RunRound(1, 3);
  const Caller kept = evaluate();
  for (int rollback = 0; rollback < 2; ++rollback) {
    RunRound(1, 3);
    const Caller dropped = evaluate();
    ASSERT_OK(server_->api().admins.RollBack(1));
    ASSERT_OK(Restart());
    EXPECT_EQ(*fedpress::Send(*server_, kept, {}, {.update_id = 1}), Verdict::kAccepted);
    EXPECT_EQ(*fedpress::Send(*server_, dropped, {}, {.update_id = 1}), Verdict::kTooLate);
  }
}

TEST_F(JobTest, HonoursATokenOnlyForItsOwner) {
  Caller a = TaskFor("a");
  EXPECT_FAILS(Send({"b", a.token}, PlainUpdate(1)), "not issued to b");
  a.token[10] ^= 1;
  EXPECT_FAILS(Send(a, PlainUpdate(1)), "not issued to a");
}

TEST_F(JobTest, FailsARoundWithoutExamplesAndKeepsTheModel) {
  RunRound(1, 2, /*examples=*/0);
  EXPECT_THAT(WeightsAfter(1), Each(0));
  EXPECT_EQ(job_.AwaitRound(1).head.record.failure, "every client reported zero examples");
  EXPECT_EQ(*Send(TaskFor("a"), PlainUpdate(1), {0}), Verdict::kAccepted);
  EXPECT_EQ(*Send(TaskFor("b"), PlainUpdate(7), {5}), Verdict::kAccepted);
  EXPECT_THAT(WeightsAfter(2), Each(7));
}

TEST_F(JobTest, KeepsAnOverflowingMeanOutOfTheMaster) {
  RunRound(3e38F, 3e38F);
  RunRound(3e38F, 3e38F);
  EXPECT_THAT(WeightsAfter(2), Each(3e38F));
  EXPECT_THAT(job_.AwaitRound(2).head.record.failure, testing::HasSubstr("overflow tensor \"w\""));
}

TEST_F(JobTest, ResumesADownloadAtAChunk) {
  const Caller a = TaskFor("a");
  const uint64_t stream = Fetch(*server_, a)->plan.id;
  Download rest = *Fetch(*server_, a, {.resume_stream_id = stream, .resume_chunks = 1});
  EXPECT_EQ(rest.skipped_chunks, 1);
  EXPECT_EQ(AsText(rest.NextFrame().at(0).bytes), LastChunk(0));
  EXPECT_TRUE(rest.NextFrame().empty());
}

TEST_F(JobTest, KeepsADownloadOnTheVersionWhereItBegan) {
  Download begun = *Fetch(*server_, TaskFor("a"));
  RunRound(1, 1);
  RunRound(1, 1);
  job_.AwaitRound(2);
  EXPECT_EQ(AsText(begun.NextFrame().at(0).bytes), FirstChunk(0) + LastChunk(0));
}

TEST_F(JobTest, CountsEachOfManyRacingClientsOnce) {
  job_.settings = "clients_per_round = 8";
  ASSERT_OK(Restart());
  {
    std::vector<std::jthread> clients;
    clients.reserve(8);
    for (int i = 0; i < 8; ++i) {
      clients.emplace_back([this, i] {
        for (int round = 1; round <= 5; ++round) {
          const Caller caller = TaskFor(std::to_string(i));
          EXPECT_OK(Fetch(*server_, caller));
          const auto send = [&] {
            EXPECT_EQ(*Send(caller, PlainUpdate(static_cast<float>(i))), Verdict::kAccepted);
          };
          const std::jthread twice(send);
          send();
        }
      });
    }
  }
  EXPECT_THAT(WeightsAfter(5), Each(5 * 3.5));
}

TEST_F(JobTest, RollsBackAmongRacingClients) {
  job_.settings = "clients_per_round = 2\nrounds = 100000";
  job_.server_settings += "\nkeep_checkpoints = 0";
  ASSERT_OK(Restart());
  std::vector<std::jthread> clients;
  for (const char* name : {"a", "b", "c"}) {
    clients.emplace_back([this, name](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        const CheckInAnswer answer = *CheckIn(*server_, {name}, 50ms);
        if (const auto* offer = std::get_if<Offer>(&answer)) {
          EXPECT_OK(Send({name, offer->token}, PlainUpdate(1)));
        }
      }
    });
  }
  for (const uint32_t round : {2, 0, 3, 1}) {
    job_.AwaitRound(round + 1);
    EXPECT_EQ(server_->api().admins.RollBack(round)->to_round, round);
  }
  EXPECT_THAT(WeightsAfter(5), Each(5));
  EXPECT_EQ(job_.AwaitRound(5).head.rollbacks.size(), 4);
}

TEST_F(JobTest, SpreadsTheTimesAtWhichClientsComeBack) {
  TaskFor("a");
  TaskFor("b");
  std::set<Milliseconds> pauses;
  for (int i = 0; i < 100; ++i)
    pauses.insert(
        std::get<NoTaskYet>(*CheckIn(*server_, {std::to_string(i)}, 0ms)).come_back_after);
  EXPECT_GT(pauses.size(), 50);
  EXPECT_GE(*pauses.begin(), 1s);
  EXPECT_LT(*pauses.begin(), 2s);
  EXPECT_GT(*pauses.rbegin(), 12s) << "six in each round, which is taken to last a second";
}

// fp16 under another name, which encodes nothing until it is let go.
class HeldCodec final : public Codec {
 public:
  CodecInfo Info() const override { return {kFirstPluginCodecId, "held"}; }
  Result<CodecTraits> Check(const CodecParams& params) const override {
    return half_->Check(params);
  }
  Result<std::unique_ptr<ChunkEncoder>> Plan(const CodecParams& params,
                                             const PlanInput& input) const override {
    is_encoding = true;
    is_let_go.wait(false);
    return half_->Plan(params, input);
  }
  Status Decode(const Chunk& chunk, ByteView encoded, MutableBytes out) const override {
    return half_->Decode(chunk, encoded, out);
  }

  mutable std::atomic<bool> is_encoding = false;
  std::atomic<bool> is_let_go = false;

 private:
  std::shared_ptr<const Codec> half_ = ParseCodecSpec("fp16", {})->codec;
};

TEST(Job, AnswersOthersWhileManyWaitForAnEncode) {
  for (const std::string role : {"trainable", "frozen"}) {
    SCOPED_TRACE(role);
    Model model = ZeroModel();
    model.tensors.emplace("z", MakeTensor({2000}, std::vector<float>(2000)));
    TestJob job(model, "clients_per_round = 30\n[[layer]]\nmatch = 'z'\nrole = '" + role + "'");
    JobConfig config = *job.ReadConfig();
    const auto codec = std::make_shared<HeldCodec>();
    ASSERT_OK(config.registry.Add(codec));
    config.layers[0].download = {*ParseCodecSpec("held", config.registry), NoCompression()};
    const std::unique_ptr<Job> server = *job.Open(std::move(config));
    server->Start("nowhere");
    const Caller early = TaskFor(*server, "early");

    std::atomic<int> offers = 0;
    for (int i = 0; i < 20; ++i) {
      server->api().clients.CheckIn(
          {.name = std::to_string(i),
           .capabilities = Capabilities{.download = {kFirstPluginCodecId}}.Serialize()},
          1min, {}, [&](const auto& answer) { offers += answer->index() == 0; });
    }
    EXPECT_TRUE(Eventually([&] { return codec->is_encoding.load(); }));
    auto others = std::async(std::launch::async, [&] {
      TaskFor(*server, "late");
      return Fetch(*server, early).status();
    });
    EXPECT_EQ(others.wait_for(30s), std::future_status::ready);
    EXPECT_EQ(offers, 0);
    codec->is_let_go = true;
    codec->is_let_go.notify_all();
    EXPECT_OK(others.get());
    EXPECT_TRUE(Eventually([&] { return offers == 20; }));
  }
}

TEST_F(JobTest, SharesItsThreadsWithAnotherJobThatComesAndGoes) {
  TestJob other(ZeroModel(), "clients_per_round = 1");
  other.pools = job_.pools;
  for (const uint32_t round : {1, 2}) {
    const std::unique_ptr<Job> neighbour = *other.Open();
    neighbour->Start("elsewhere");
    const std::jthread client([&] {
      EXPECT_OK(Deliver(*neighbour, fedpress::TaskFor(*neighbour, "a"), PlainUpdate(10)));
    });
    RunRound(1, 3);
    other.AwaitRound(round);
  }
  RunRound(1, 3);
  EXPECT_THAT(WeightsAfter(3), Each(6));
  EXPECT_THAT(AsDoubles(other.ModelAfter(2).tensors.at("w")), Each(20));
}

TEST_F(JobTest, GuardsItsStateFolder) {
  RunRound(1, 1);
  const Snapshot snapshot = job_.AwaitRound(1);
  EXPECT_FAILS(job_.Open(), "another server");

  Model other = ZeroModel();
  other.tensors.at("w").values<float>()[5] = 1;
  ASSERT_OK(WriteSafetensors(other, job_.dir / "model.safetensors"));
  EXPECT_FAILS(Restart(), "\"w\" has other initial values");
  ASSERT_OK(WriteSafetensors(ZeroModel(), job_.dir / "model.safetensors"));

  ASSERT_OK(
      File::OpenOrCreate(snapshot.folder / snapshot.head.master.path)->WriteAt(999, AsBytes("x")));
  EXPECT_FAILS(Restart(), snapshot.head.master.path, "damaged");
  Discard(snapshot.folder / kPointerFile);
  EXPECT_FAILS(Restart(), "CURRENT is missing");
}

}  // namespace
}  // namespace fedpress
