#include "server/transport/grpc/service.h"

#include <functional>

#include "proto/federation.grpc.pb.h"
#include "proto/host.grpc.pb.h"
#include "server/transport/federation.h"
#include "server/transport/grpc/download_reactor.h"
#include "server/transport/grpc/upload_reactor.h"

namespace fedpress {
namespace {

LongPoll* StartPoll(GrpcCall call, const auto& request, auto& response) {
  auto* poll = new LongPoll(std::move(call));
  Handle(poll->call(), request, response,
         {.abandoned = poll->abandoned(),
          .done = [poll](const Status& status) { poll->End(status); }});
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
  explicit FederationService(Admission& admission) : admission_(admission) {}

  grpc::ServerUnaryReactor* CheckIn(grpc::CallbackServerContext* context,
                                    const v1::CheckInRequest* request,
                                    v1::CheckInResponse* response) override {
    return StartPoll({admission_, *context, "a check-in"}, *request, *response);
  }

  grpc::ServerUnaryReactor* Watch(grpc::CallbackServerContext* context,
                                  const v1::WatchRequest* request,
                                  v1::WatchResponse* response) override {
    return StartPoll({admission_, *context, "a lease renewal"}, *request, *response);
  }

  grpc::ServerUnaryReactor* Release(grpc::CallbackServerContext* context,
                                    const v1::ReleaseRequest* request,
                                    v1::ReleaseResponse* response) override {
    return StartPoll({admission_, *context, "a returned task"}, *request, *response);
  }

  grpc::ServerWriteReactor<grpc::ByteBuffer>* Download(grpc::CallbackServerContext* context,
                                                       const grpc::ByteBuffer* request) override {
    return new DownloadReactor(GrpcCall(admission_, *context, "a download"), *request);
  }

  grpc::ServerBidiReactor<v1::UploadRequest, v1::UploadResponse>* Upload(
      grpc::CallbackServerContext* context) override {
    return new UploadReactor(
        GrpcCall(admission_, *context, "an update", {Rights::kClient, Rights::kRelay}));
  }

  grpc::ServerUnaryReactor* Secure(grpc::CallbackServerContext* context,
                                   const v1::SecureRequest* request,
                                   v1::SecureResponse* response) override {
    return StartPoll({admission_, *context, "a step of a secure round"}, *request, *response);
  }

 private:
  Admission& admission_;
};

class HostService final : public v1::Host::CallbackService {
 public:
  explicit HostService(Admission& admission) : admission_(admission) {}

  grpc::ServerUnaryReactor* Call(grpc::CallbackServerContext* context,
                                 const v1::HostRequest* request,
                                 v1::HostResponse* response) override {
    const Rights rights = request->list_jobs().as_relay() ? Rights::kRelay : Rights::kAdmin;
    return StartPoll({admission_, *context, "an admin call", {rights}}, *request, *response);
  }

 private:
  Admission& admission_;
};

// The admin calls from before a server had several jobs, each as a call to Host.
class AdminService final : public v1::Admin::CallbackService {
 public:
  explicit AdminService(Admission& admission) : admission_(admission) {}

  grpc::ServerUnaryReactor* SetPaused(grpc::CallbackServerContext* context,
                                      const v1::SetPausedRequest* request,
                                      v1::SetPausedResponse* /*response*/) override {
    v1::HostRequest asked;
    request->paused() ? asked.mutable_pause() : asked.mutable_resume();
    return Forward(*context, asked, [](const v1::HostResponse& /*answer*/) {});
  }

  grpc::ServerUnaryReactor* RollBack(grpc::CallbackServerContext* context,
                                     const v1::RollBackRequest* request,
                                     v1::RollBackResponse* response) override {
    v1::HostRequest asked;
    asked.mutable_roll_back()->set_round(request->round());
    return Forward(*context, asked, [response](const v1::HostResponse& answer) {
      response->set_from_round(answer.round());
      response->set_number(answer.rollback_number());
    });
  }

 private:
  LongPoll* Forward(grpc::CallbackServerContext& context, const v1::HostRequest& request,
                    std::function<void(const v1::HostResponse&)> write) {
    auto* poll = new LongPoll({admission_, context, "an admin call", {Rights::kAdmin}});
    const auto answer = std::make_shared<v1::HostResponse>();
    Handle(poll->call(), request, *answer,
           {.done = [poll, answer, write = std::move(write)](const Status& status) {
             write(*answer);
             poll->End(status);
           }});
    return poll;
  }

  Admission& admission_;
};

class RelayService final : public v1::Relay::CallbackService {
 public:
  explicit RelayService(Admission& admission) : admission_(admission) {}

  grpc::ServerUnaryReactor* Call(grpc::CallbackServerContext* context,
                                 const v1::RelayRequest* request,
                                 v1::RelayResponse* response) override {
    auto* poll = new LongPoll({admission_, *context, "a relay's call", {Rights::kRelay}});
    if (const Status joined = poll->call().JoinNamed(request->job()); !joined.ok()) {
      poll->End(joined);
    } else if (!v1::RelayRequest::Kind_IsValid(request->kind())) {
      poll->End(FailedPrecondition("this server does not know that call"));
    } else {
      poll->call().api().relays.Call(static_cast<RelayCall>(request->kind()), poll->call().who(),
                                     AsBytes(request->body()), poll->abandoned(),
                                     [=](Result<std::string> body) {
                                       if (body.ok()) response->set_body(std::move(*body));
                                       poll->End(body.status());
                                     });
    }
    return poll;
  }

 private:
  Admission& admission_;
};

}  // namespace

std::vector<std::unique_ptr<grpc::Service>> MakeServices(Admission& admission) {
  std::vector<std::unique_ptr<grpc::Service>> services;
  services.push_back(std::make_unique<FederationService>(admission));
  services.push_back(std::make_unique<HostService>(admission));
  services.push_back(std::make_unique<AdminService>(admission));
  services.push_back(std::make_unique<RelayService>(admission));
  return services;
}

}  // namespace fedpress
