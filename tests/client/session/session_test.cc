// A real session over a transport that is not gRPC. This program links none.

#include "client/session/session.h"

#include <deque>

#include "compression/frame.h"
#include "core/pause.h"
#include "tests/support/support.h"

namespace fedpress::internal {
namespace {

using std::chrono::milliseconds;
using testing::ElementsAre;

class InstantRecovery final : public Recovery {
 public:
  void BeforeAttempt() override {}
  Diagnosis Diagnose(const Status& failure, bool /*check_again*/, milliseconds /*time_left*/,
                     const std::stop_token& /*stop*/) override {
    return {failure};
  }
  void Wait(milliseconds /*pause*/, std::chrono::steady_clock::time_point /*failing_since*/,
            const std::stop_token& /*stop*/) override {}
};

// What a server in memory has seen of its one task, which is to train w = {1, 2}.
struct Exchange {
  std::deque<Status> upload_failures;  // Each ends one upload, after its frames have arrived.
  std::vector<uint64_t> update_ids;
  std::vector<float> update;
  std::vector<std::string> release_reasons;
  std::string job;  // A server that knows no names leaves it empty.
  std::vector<uint64_t> declined_jobs;
  bool heeds_declined_jobs = true;
};

class MemoryTransport final : public Transport {
 public:
  explicit MemoryTransport(Exchange& exchange) : exchange_(exchange) {}

  Result<v1::CheckInResponse> CheckIn(const v1::CheckInRequest& request,
                                      const std::stop_token& /*stop*/) override {
    v1::CheckInResponse response;
    response.set_job(exchange_.job);
    exchange_.declined_jobs.assign(request.declined_jobs().begin(), request.declined_jobs().end());
    if (!exchange_.update_ids.empty() ||
        (exchange_.heeds_declined_jobs && !exchange_.declined_jobs.empty())) {
      response.mutable_finished();
      return response;
    }
    const SharedSpec none = Shared(NoCompression());
    const ManifestEntry entry{{"w", *TensorType::Of(DType::kF32, {2})}, none, none};
    v1::Task& task = *response.mutable_task();
    task.set_token("token");
    task.set_job_id(1);
    task.set_version(1);
    task.set_manifest_id(1);
    task.set_manifest(SerializeManifest({entry}));
    return response;
  }

  Result<v1::WatchResponse> Watch(const v1::WatchRequest& request,
                                  const std::stop_token& stop) override {
    if (request.at_once() || Pause(std::chrono::minutes(1), stop)) return v1::WatchResponse();
    return Cancelled("stopped");
  }

  Result<v1::SecureResponse> Secure(const v1::SecureRequest& /*request*/,
                                    const std::stop_token& /*stop*/) override {
    return FailedPrecondition("the job is not secure");
  }

  Status Download(const v1::DownloadRequest& /*request*/, const HeaderSink& on_header,
                  const FrameSink& on_frame, const std::stop_token& /*stop*/) override {
    v1::DownloadHeader header;
    header.set_version(1);
    header.set_manifest_id(1);
    RETURN_IF_ERROR(on_header(header));
    const std::vector<float> values = {1, 2};
    return on_frame(SerializeRecord({.payload = std::as_bytes(std::span(values))}));
  }

  Result<v1::Receipt> Upload(const v1::UploadHeader& header, const FrameSource& frames,
                             const std::stop_token& /*stop*/) override {
    exchange_.update_ids.push_back(header.update_id());
    RETURN_IF_ERROR(frames(0, [&](ByteView frame) {
      const ByteView payload = TakeRecord(frame)->payload;
      exchange_.update = {Load<float>(payload), Load<float>(payload.subspan(sizeof(float)))};
      return true;
    }));
    if (!exchange_.upload_failures.empty()) {
      Status failure = exchange_.upload_failures.front();
      exchange_.upload_failures.pop_front();
      return failure;
    }
    v1::Receipt receipt;
    receipt.set_outcome(v1::Receipt::ACCEPTED);
    return receipt;
  }

  void Release(const v1::ReleaseRequest& request, const std::stop_token& /*stop*/) override {
    exchange_.release_reasons.push_back(request.reason());
  }

  Status Ping(const std::stop_token& /*stop*/) override { return {}; }
  std::function<bool()> ProbeForSilence(std::chrono::steady_clock::time_point /*began*/,
                                        const std::stop_token& /*stop*/) override {
    return nullptr;
  }
  size_t address_count() const override { return 1; }
  std::unique_ptr<Recovery> NewRecovery() override { return std::make_unique<InstantRecovery>(); }
  bool credentials_work() const override { return true; }
  void NoteCredentialsWork() override {}

 private:
  Exchange& exchange_;
};

std::unique_ptr<Session> OpenSession(Exchange& exchange, ClientOptions options = {}) {
  options.server = "memory:1";
  options.insecure = true;
  options.name = "a";
  return *Session::Create(std::move(options), [&](const ClientOptions& /*options*/) {
    return std::unique_ptr<Transport>(std::make_unique<MemoryTransport>(exchange));
  });
}

Result<Receipt> TrainOnce(Session& session) {
  ASSIGN_OR_RETURN(const Session::Answer answer, session.CheckIn(/*wait=*/true, {}));
  Model weights;
  weights.tensors.emplace("w", MakeTensor<float>({2}, {0, 0}));
  RETURN_IF_ERROR(session.FetchInto(*answer.task, weights, {}));
  for (float& value : weights.tensors.at("w").values<float>()) value *= 3;
  return session.Submit(*answer.task, weights, {.examples = 1}, {});
}

TEST(Session, TrainsOverAnotherTransportAndRepeatsAnUploadUnderOneId) {
  Exchange exchange{.upload_failures = {Unavailable("cut"), Unavailable("cut")}};
  EXPECT_TRUE(TrainOnce(*OpenSession(exchange))->accepted);
  EXPECT_THAT(exchange.update, ElementsAre(2, 4));
  ASSERT_EQ(exchange.update_ids.size(), 3);
  EXPECT_THAT(exchange.update_ids, testing::Each(exchange.update_ids[0]));
}

TEST(Headway, AnUploadHasMadeSomeIfItResumesFurtherOnThanBefore) {
  using enum Headway::Gain;
  Headway headway;
  std::vector<Headway::Gain> gains;
  for (const uint64_t first_chunk : {0, 40, 40, 0, 10}) {  // It starts over once.
    headway.NoteUploadFrom(first_chunk);
    gains.push_back(headway.EndAttempt());
  }
  EXPECT_THAT(gains, ElementsAre(kUnknown, kSome, kUnknown, kUnknown, kSome));
  EXPECT_EQ(headway.EndAttempt(), kNone);
}

TEST(Session, ALaterRunDeliversTheSavedUpdate) {
  const TempDir dir;
  const ClientOptions options{.give_up_after = milliseconds(0), .state_dir = dir.path()};
  Exchange exchange{.upload_failures = {Unavailable("cut")}};
  EXPECT_FAILS(TrainOnce(*OpenSession(exchange, options)), "cut");

  exchange.update.clear();
  EXPECT_TRUE(OpenSession(exchange, options)->CheckIn(/*wait=*/true, {})->finished);
  EXPECT_THAT(exchange.update, ElementsAre(2, 4));
  EXPECT_THAT(exchange.update_ids, ElementsAre(testing::_, exchange.update_ids.at(0)));
}

TEST(Session, GivesBackAnOfferThatItRefusesAndSaysWhy) {
  Exchange exchange;
  EXPECT_FAILS(TrainOnce(*OpenSession(exchange, {.require_secure_aggregation = true})), "secure");
  EXPECT_THAT(exchange.release_reasons, ElementsAre(testing::HasSubstr("secure aggregation")));
}

TEST(Session, RefusesAServerThatPassesOverTheNameOfItsJob) {
  Exchange exchange;
  EXPECT_FAILS(TrainOnce(*OpenSession(exchange, {.job = "keyboard"})), "knows no names of jobs");
  EXPECT_EQ(exchange.release_reasons.size(), 1);
  EXPECT_TRUE(TrainOnce(*OpenSession(exchange, {.job = "*"}))->accepted);
}

TEST(Session, TakingAnyJobItDeclinesAnUnfitOneOnce) {
  const ClientOptions options{.require_secure_aggregation = true, .job = "*"};
  Exchange exchange{.job = "keyboard"};
  EXPECT_TRUE(OpenSession(exchange, options)->CheckIn(/*wait=*/true, {})->finished);
  EXPECT_THAT(exchange.declined_jobs, ElementsAre(1));
  EXPECT_THAT(exchange.release_reasons, ElementsAre(testing::HasSubstr("secure aggregation")));

  exchange.heeds_declined_jobs = false;
  EXPECT_FAILS(TrainOnce(*OpenSession(exchange, options)), "secure");
}

TEST(Session, ResumesATaskOnlyForAClientThatWantsItsJob) {
  const TempDir dir;
  Exchange exchange{.job = "keyboard"};
  const auto next_task = [&](const char* job) {
    return OpenSession(exchange, {.state_dir = dir.path(), .job = job})->CheckIn(true, {})->task;
  };
  EXPECT_FALSE(next_task("keyboard")->resumed);
  const std::shared_ptr<OpenTask> again = next_task("*");
  EXPECT_TRUE(again->resumed);
  EXPECT_EQ(again->job, "keyboard");

  exchange.job = "camera";
  EXPECT_FALSE(next_task("camera")->resumed);
  EXPECT_EQ(exchange.release_reasons.size(), 1);
}

}  // namespace
}  // namespace fedpress::internal
