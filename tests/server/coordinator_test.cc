// The server without its transport, given what no well-behaved SDK would send.

#include "server/coordinator.h"

#include <cmath>
#include <future>
#include <thread>

#include "compression/chunking.h"
#include "core/errors.h"
#include "fedpress/safetensors.h"
#include "server/start_up.h"
#include "tests/support/test_job.h"

namespace fedpress {
namespace {

using namespace std::chrono_literals;
using testing::Each;

constexpr int64_t kSize = kChunkElements + 10;

Model Zeros() {
  Model model;
  model.tensors.emplace("w", MakeTensor({kSize}, std::vector<float>(kSize)));
  return model;
}

std::string Record(uint32_t tensor, uint32_t index, const std::vector<float>& values) {
  return std::string(AsText(SerializeRecord({tensor, index, 0, std::as_bytes(std::span(values))})));
}

std::string FirstChunk(float value) { return Record(0, 0, std::vector(kChunkElements, value)); }
std::string LastChunk(float value) { return Record(0, 1, std::vector(10, value)); }
std::vector<std::string> Update(float value) { return {FirstChunk(value), LastChunk(value)}; }

class CoordinatorTest : public testing::Test {
 protected:
  CoordinatorTest() { EXPECT_OK(Restart()); }

  Status Restart() {
    coordinator_.reset();
    ASSIGN_OR_RETURN(coordinator_, OpenJob(*job_.ReadConfig(), job_.log));
    coordinator_->Start("nowhere");
    return {};
  }

  Caller TaskFor(const std::string& name) {
    while (true) {
      const auto answer = std::make_shared<std::promise<CheckInAnswer>>();
      coordinator_->CheckIn({name}, 1min, {},
                            [answer](const auto& reply) { answer->set_value(*reply); });
      const CheckInAnswer got = answer->get_future().get();
      if (!std::holds_alternative<NoTaskYet>(got)) return {name, std::get<Offer>(got).token};
    }
  }

  Result<Verdict> Send(const Caller& caller, const std::vector<std::string>& frames,
                       const Report& report = {.examples = 1}, uint64_t update_id = 1) {
    ASSIGN_OR_RETURN(const Download download, coordinator_->OpenDownload(caller, {}));
    ASSIGN_OR_RETURN(
        UploadTurn upload,
        coordinator_->OpenUpload(caller, {download.terms->manifest_id, update_id, report}));
    Upload::Step step = upload.Begin();
    for (const std::string& frame : std::span(frames).subspan(upload.chunks_held())) {
      if (step.ok() && !*step) step = upload.Add(AsBytes(frame));
    }
    if (step.status().code() == StatusCode::kUnavailable) {
      std::this_thread::sleep_for(1ms);
      return Send(caller, frames, report, update_id);
    }
    RETURN_IF_ERROR(step.status());
    return *step ? Result<Verdict>(step->value()) : upload.Incomplete();
  }

  void RunRound(float a, float b, int64_t examples = 1) {
    EXPECT_EQ(*Send(TaskFor("a"), Update(a), {examples}), Verdict::kAccepted);
    EXPECT_EQ(*Send(TaskFor("b"), Update(b), {examples}), Verdict::kAccepted);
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

  TestJob job_{Zeros(), "clients_per_round = 2"};
  std::unique_ptr<Coordinator> coordinator_;
};

TEST_F(CoordinatorTest, RefusesBadUpdatesWithTheCauseAndGoesOnUnharmed) {
  const Caller a = TaskFor("a");
  EXPECT_FAILS(Send(a, {}), "\"w\" is missing");
  EXPECT_FAILS(Send(a, {FirstChunk(9)}), "\"w\" is missing from chunk 1");
  EXPECT_FAILS(Send(a, {Record(7, 0, {9})}), "unknown tensor");
  EXPECT_FAILS(Send(a, {FirstChunk(9), Record(0, 1, {9})}), "\"w\"", "40 bytes, got 4");
  EXPECT_FAILS(Send(a, {FirstChunk(9), LastChunk(NAN)}), "\"w\"", "NaN");
  EXPECT_FAILS(Send(a, {FirstChunk(9), LastChunk(INFINITY)}), "\"w\"", "infinity");
  EXPECT_FAILS(Send(a, {FirstChunk(9), LastChunk(9) + LastChunk(9)}), "nothing more");
  EXPECT_FAILS(Send(a, {FirstChunk(9).replace(5000, 1, "x")}), "checksum");
  EXPECT_FAILS(Send(a, {std::string(kMaxFrameBytes + 8, 'x')}), "a frame may have");
  EXPECT_FAILS(Send(a, Update(9), {.examples = -1}), "example count", "-1");
  EXPECT_FAILS(Send(a, Update(9), {1, {{"loss", NAN}}}), "\"loss\"", "finite");
  EXPECT_EQ(SpoolFiles(), 0);
  RunRound(1, 2);
  EXPECT_THAT(WeightsAfter(1), Each(1.5));
}

TEST_F(CoordinatorTest, RefusesANonFiniteCodecScale) {
  Caller a{.name = "a", .capabilities = Capabilities{.upload = {2}}.Serialize()};
  std::promise<std::string> token;
  coordinator_->CheckIn(a, 1min, {},
                        [&](const auto& reply) { token.set_value(std::get<Offer>(*reply).token); });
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

TEST_F(CoordinatorTest, RepeatsAReceiptEvenAfterTheRoundAndARestart) {
  const Caller a = TaskFor("a");
  EXPECT_EQ(*Send(a, Update(1)), Verdict::kAccepted);
  EXPECT_EQ(*Send(a, Update(1)), Verdict::kAccepted);
  EXPECT_EQ(*Send(a, Update(9), {1}, /*update_id=*/2), Verdict::kDuplicate);
  EXPECT_EQ(*Send(TaskFor("b"), Update(3)), Verdict::kAccepted);
  EXPECT_THAT(WeightsAfter(1), Each(2));
  ASSERT_OK(Restart());
  EXPECT_EQ(*Send(a, Update(1)), Verdict::kAccepted);
  EXPECT_EQ(*Send(a, Update(9), {1}, /*update_id=*/2), Verdict::kDuplicate);
  EXPECT_EQ(SpoolFiles(), 0);
}

TEST_F(CoordinatorTest, KeepsSpooledUpdatesAndTasksThroughARestart) {
  RunRound(1, 1);
  const Caller b = TaskFor("b");
  EXPECT_EQ(*Send(TaskFor("a"), Update(4), {3}), Verdict::kAccepted);
  ASSERT_OK(Restart());
  EXPECT_EQ(*Send(b, Update(8), {1}), Verdict::kAccepted);
  EXPECT_THAT(WeightsAfter(2), Each(6));
  EXPECT_THAT(WeightsAfter(1), Each(1));
}

TEST_F(CoordinatorTest, HonoursATokenOnlyForItsOwner) {
  Caller a = TaskFor("a");
  EXPECT_FAILS(Send({"b", a.token}, Update(1)), "not issued to b");
  a.token[10] ^= 1;
  EXPECT_FAILS(Send(a, Update(1)), "not issued to a");
}

TEST_F(CoordinatorTest, FailsARoundWithoutExamplesAndKeepsTheModel) {
  RunRound(1, 2, /*examples=*/0);
  EXPECT_THAT(WeightsAfter(1), Each(0));
  EXPECT_EQ(job_.AwaitRound(1).head.record.failure, "every client reported zero examples");
  EXPECT_EQ(*Send(TaskFor("a"), Update(1), {0}), Verdict::kAccepted);
  EXPECT_EQ(*Send(TaskFor("b"), Update(7), {5}), Verdict::kAccepted);
  EXPECT_THAT(WeightsAfter(2), Each(7));
}

TEST_F(CoordinatorTest, KeepsAnOverflowingMeanOutOfTheMaster) {
  RunRound(3e38F, 3e38F);
  RunRound(3e38F, 3e38F);
  EXPECT_THAT(WeightsAfter(2), Each(3e38F));
  EXPECT_THAT(job_.AwaitRound(2).head.record.failure, testing::HasSubstr("overflow tensor \"w\""));
}

TEST_F(CoordinatorTest, ResumesADownloadAtAChunk) {
  const Caller a = TaskFor("a");
  const uint64_t stream = coordinator_->OpenDownload(a, {})->parcel.id;
  Download rest = *coordinator_->OpenDownload(a, {.resume_stream_id = stream, .resume_chunks = 1});
  EXPECT_EQ(rest.skipped_chunks, 1);
  EXPECT_EQ(AsText(rest.NextFrame().at(0).bytes), LastChunk(0));
  EXPECT_TRUE(rest.NextFrame().empty());
}

TEST_F(CoordinatorTest, KeepsADownloadOnTheVersionWhereItBegan) {
  Download begun = *coordinator_->OpenDownload(TaskFor("a"), {});
  RunRound(1, 1);
  RunRound(1, 1);
  job_.AwaitRound(2);
  EXPECT_EQ(AsText(begun.NextFrame().at(0).bytes), FirstChunk(0) + LastChunk(0));
}

TEST_F(CoordinatorTest, CountsEachOfManyRacingClientsOnce) {
  job_.settings = "clients_per_round = 8";
  ASSERT_OK(Restart());
  {
    std::vector<std::jthread> clients;
    clients.reserve(8);
    for (int i = 0; i < 8; ++i) {
      clients.emplace_back([this, i] {
        for (int round = 1; round <= 5; ++round) {
          const Caller caller = TaskFor(std::to_string(i));
          EXPECT_OK(coordinator_->OpenDownload(caller, {}));
          const auto send = [&] {
            EXPECT_EQ(*Send(caller, Update(static_cast<float>(i))), Verdict::kAccepted);
          };
          const std::jthread twice(send);
          send();
        }
      });
    }
  }
  EXPECT_THAT(WeightsAfter(5), Each(5 * 3.5));
}

TEST_F(CoordinatorTest, GuardsItsStateFolder) {
  RunRound(1, 1);
  const Snapshot snapshot = job_.AwaitRound(1);
  EXPECT_FAILS(OpenJob(*job_.ReadConfig(), job_.log), "another server");

  Model other = Zeros();
  other.tensors.at("w").values<float>()[5] = 1;
  ASSERT_OK(WriteSafetensors(other, job_.dir / "model.safetensors"));
  EXPECT_FAILS(Restart(), "\"w\" has other initial values");
  ASSERT_OK(WriteSafetensors(Zeros(), job_.dir / "model.safetensors"));

  ASSERT_OK(
      File::OpenOrCreate(snapshot.folder / snapshot.head.master.path)->WriteAt(999, AsBytes("x")));
  EXPECT_FAILS(Restart(), snapshot.head.master.path, "damaged");
  Discard(snapshot.folder / kPointerFile);
  EXPECT_FAILS(Restart(), "CURRENT is missing");
}

}  // namespace
}  // namespace fedpress
