#include "server/transport/grpc/service.h"

#include <functional>

#include "proto/federation.grpc.pb.h"
#include "server/transport/grpc/call.h"
#include "server/transport/grpc/download_reactor.h"
#include "server/transport/grpc/upload_reactor.h"

namespace fedpress {
namespace {

// Calls `start` with the poll and its caller, or ends the poll at once if the caller is refused.
LongPoll* StartPoll(Call call, const auto& request, const auto& start) {
  auto* poll = new LongPoll(std::move(call));
  const Result<Caller> caller = poll->call().CallerOf(request);
  caller.ok() ? start(poll, *caller) : poll->End(caller.status());
  return poll;
}

// Download takes and gives raw bytes; DownloadReactor says why.
using Federation = v1::Federation;
using ServiceBase = Federation::WithCallbackMethod_CheckIn<
    Federation::WithCallbackMethod_Watch<Federation::WithCallbackMethod_Release<
        Federation::WithRawCallbackMethod_Download<Federation::WithCallbackMethod_Upload<
            Federation::WithCallbackMethod_Secure<Federation::Service>>>>>>;

class FederationService final : public ServiceBase {
 public:
  explicit FederationService(Admission& admission)
      : admission_(admission), clients_(admission.api().clients), config_(admission.api().config) {}

  grpc::ServerUnaryReactor* CheckIn(grpc::CallbackServerContext* context,
                                    const v1::CheckInRequest* request,
                                    v1::CheckInResponse* response) override {
    auto* poll = new LongPoll(Call(admission_, *context, "a check-in"));
    Result<Caller> caller = poll->call().CallerOf(*request);
    if (request->protocol_version() != kProtocolVersion) {
      poll->End(FailedPrecondition(
          "the client speaks protocol version {}, and this server only version {}",
          request->protocol_version(), kProtocolVersion));
    } else if (!caller.ok()) {
      poll->End(caller.status());
    } else {
      caller->attributes.insert(request->attributes().begin(), request->attributes().end());
      clients_.CheckIn(*caller, Milliseconds(request->wait_ms()), poll->abandoned(),
                       [=, this](const Result<CheckInAnswer>& answer) {
                         if (answer.ok()) Write(*answer, *request, *response);
                         poll->End(answer.status());
                       });
    }
    return poll;
  }

  grpc::ServerUnaryReactor* Watch(grpc::CallbackServerContext* context,
                                  const v1::WatchRequest* request,
                                  v1::WatchResponse* response) override {
    const auto start = [&](LongPoll* poll, const Caller& caller) {
      clients_.Watch(
          caller, request->at_once(), poll->abandoned(), [=](const Result<TaskState>& state) {
            if (state.ok()) {
              response->set_cancelled(state->cancelled);
              response->set_time_left_ms(static_cast<uint64_t>(state->time_left.count()));
            }
            poll->End(state.status());
          });
    };
    return StartPoll(Call(admission_, *context, "a lease renewal"), *request, start);
  }

  grpc::ServerUnaryReactor* Release(grpc::CallbackServerContext* context,
                                    const v1::ReleaseRequest* request,
                                    v1::ReleaseResponse* /*response*/) override {
    const Call call(admission_, *context, "a returned task");
    const Result<Caller> caller = call.CallerOf(*request);
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    reactor->Finish(
        call.End(caller.ok() ? clients_.Release(*caller, request->reason()) : caller.status()));
    return reactor;
  }

  grpc::ServerWriteReactor<grpc::ByteBuffer>* Download(grpc::CallbackServerContext* context,
                                                       const grpc::ByteBuffer* request) override {
    return new DownloadReactor(Call(admission_, *context, "a download"), *request);
  }

  grpc::ServerBidiReactor<v1::UploadRequest, v1::UploadResponse>* Upload(
      grpc::CallbackServerContext* context) override {
    return new UploadReactor(
        Call(admission_, *context, "an update", {Rights::kClient, Rights::kRelay}));
  }

  grpc::ServerUnaryReactor* Secure(grpc::CallbackServerContext* context,
                                   const v1::SecureRequest* request,
                                   v1::SecureResponse* response) override {
    const auto start = [&](LongPoll* poll, const Caller& caller) {
      if (request->step() >= static_cast<uint32_t>(SecureStep::DONE))
        return poll->End(InvalidArgument("there is no step {}", request->step()));
      clients_.Secure(caller,
                      {.from = {.update_id = request->update_id(), .report = {request->examples()}},
                       .attempt = request->attempt(),
                       .step = static_cast<SecureStep>(request->step()),
                       .answer = request->answer()},
                      poll->abandoned(), [=](const Result<SecureExchange::Response>& answer) {
                        if (answer.ok()) Write(*answer, poll->call(), *response);
                        poll->End(answer.status());
                      });
    };
    return StartPoll(Call(admission_, *context, "a step of a secure round"), *request, start);
  }

 private:
  static void Write(const SecureExchange::Response& answer, const Call& call,
                    v1::SecureResponse& response) {
    if (const auto* prompt = std::get_if<SecureExchange::Prompt>(&answer)) {
      response.mutable_prompt()->set_prompt(prompt->bytes);
      response.mutable_prompt()->set_upload_token(prompt->upload_token);
    } else if (const auto* verdict = std::get_if<Verdict>(&answer)) {
      *response.mutable_receipt() = call.ReceiptFor(*verdict);
    } else if (std::holds_alternative<SecureExchange::Again>(answer)) {
      response.mutable_again();
    } else {
      response.mutable_wait();
    }
  }

  void Write(const CheckInAnswer& answer, const v1::CheckInRequest& request,
             v1::CheckInResponse& response) const {
    constexpr uint32_t kShortestLongPollMs = 1000;
    if (std::holds_alternative<JobFinished>(answer)) {
      response.mutable_finished();
      return;
    }
    const Offer* offer = std::get_if<Offer>(&answer);
    if (offer == nullptr) {
      // A client that waits in long polls loses nothing by asking again at once.
      const Milliseconds pause = std::get<NoTaskYet>(answer).come_back_after;
      response.mutable_come_back()->set_after_ms(
          request.wait_ms() < kShortestLongPollMs ? static_cast<uint32_t>(pause.count()) : 0);
      return;
    }
    const OpenRound& round = *offer->round;
    v1::Task& task = *response.mutable_task();
    task.set_token(offer->token);
    task.set_job_id(clients_.job_id());
    task.set_version(round.model->edition().id);
    task.set_round(round.number);
    task.set_rounds(config_.rounds);
    task.set_manifest_id(offer->terms->manifest_id);
    if (task.manifest_id() != request.held_manifest_id()) {
      task.set_manifest(offer->terms->manifest_bytes);
    }
    task.set_download_bytes(offer->download_bytes);
    task.set_time_left_ms(static_cast<uint64_t>(offer->time_left.count()));
    task.set_seed(offer->seed);
    for (const auto& [spec, tensors] : offer->terms->upload_specs) {
      v1::UploadSpec& added = *task.add_upload_specs();
      added.set_spec(spec);
      added.mutable_tensors()->Assign(tensors.begin(), tensors.end());
    }
    task.set_kind(round.is_evaluation() ? 1 : 0);
    task.set_is_last(offer->is_last);
    *task.mutable_config() = ToProto(config_.task_config.At(round.number));
    if (round.is_evaluation()) task.mutable_job_privacy();
    if (!config_.privacy.IsOn()) return;
    v1::Privacy& privacy =
        round.is_evaluation() ? *task.mutable_job_privacy() : *task.mutable_privacy();
    privacy.set_fewest_in_sum(round.privacy.fewest_in_sum);
    privacy.set_clip_norm(round.privacy.noise.clip_norm);
    privacy.set_noise_stddev(round.privacy.noise.stddev);
    privacy.set_vote_stddev(round.privacy.noise.vote_stddev);
    privacy.set_votes(round.privacy.votes);
    privacy.set_withholds_report(round.privacy.withholds_report);
    privacy.set_version(round.version);
  }

  Admission& admission_;
  ClientApi& clients_;
  const JobConfig& config_;
};

class AdminService final : public v1::Admin::CallbackService {
 public:
  explicit AdminService(Admission& admission) : admission_(admission) {}

  grpc::ServerUnaryReactor* SetPaused(grpc::CallbackServerContext* context,
                                      const v1::SetPausedRequest* request,
                                      v1::SetPausedResponse* /*response*/) override {
    return OnWorker(*context,
                    [request](AdminApi& admins) { return admins.SetPaused(request->paused()); });
  }

  grpc::ServerUnaryReactor* RollBack(grpc::CallbackServerContext* context,
                                     const v1::RollBackRequest* request,
                                     v1::RollBackResponse* response) override {
    return OnWorker(*context, [=](AdminApi& admins) -> Status {
      ASSIGN_OR_RETURN(const Rollback done, admins.RollBack(request->round()));
      response->set_from_round(done.from_round);
      response->set_number(done.number);
      return {};
    });
  }

 private:
  grpc::ServerUnaryReactor* OnWorker(grpc::CallbackServerContext& context,
                                     std::function<Status(AdminApi&)> act) {
    grpc::ServerUnaryReactor* reactor = context.DefaultReactor();
    admission_.api().executor.Post([this, &context, reactor, act = std::move(act)] {
      const Call call(admission_, context, "an admin call", {Rights::kAdmin});
      const Status admitted = call.admitted();
      reactor->Finish(call.End(admitted.ok() ? act(call.api().admins) : admitted));
    });
    return reactor;
  }

  Admission& admission_;
};

class RelayService final : public v1::Relay::CallbackService {
 public:
  explicit RelayService(Admission& admission) : admission_(admission) {}

  grpc::ServerUnaryReactor* Call(grpc::CallbackServerContext* context,
                                 const v1::RelayRequest* request,
                                 v1::RelayResponse* response) override {
    const auto start = [&](LongPoll* poll, const Caller& caller) {
      if (!v1::RelayRequest::Kind_IsValid(request->kind()))
        return poll->End(FailedPrecondition("this server does not know that call"));
      admission_.api().relays.Call(static_cast<RelayCall>(request->kind()), caller.name,
                                   AsBytes(request->body()), poll->abandoned(),
                                   [=](Result<std::string> body) {
                                     if (body.ok()) response->set_body(std::move(*body));
                                     poll->End(body.status());
                                   });
    };
    return StartPoll({admission_, *context, "a relay's call", {Rights::kRelay}}, *request, start);
  }

 private:
  Admission& admission_;
};

}  // namespace

std::array<std::unique_ptr<grpc::Service>, 3> MakeServices(Admission& admission) {
  return {std::make_unique<FederationService>(admission), std::make_unique<AdminService>(admission),
          std::make_unique<RelayService>(admission)};
}

}  // namespace fedpress
