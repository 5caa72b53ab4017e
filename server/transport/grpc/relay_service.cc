#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>

#include "proto/federation.grpc.pb.h"
#include "server/transport/grpc/call.h"
#include "server/transport/grpc/service.h"

namespace fedpress {
namespace {

std::optional<RelayApi::Kind> KindOf(const v1::RelayRequest& request) {
  switch (request.kind()) {
    case v1::RelayRequest::SYNC:
      return RelayApi::Kind::kSync;
    case v1::RelayRequest::LISTEN:
      return RelayApi::Kind::kListen;
    case v1::RelayRequest::READ:
      return RelayApi::Kind::kRead;
    case v1::RelayRequest::SETTLE:
      return RelayApi::Kind::kSettle;
    default:
      return std::nullopt;
  }
}

class RelayService final : public v1::Relay::CallbackService {
 public:
  explicit RelayService(Admission& admission) : admission_(admission) {}

  grpc::ServerUnaryReactor* Call(grpc::CallbackServerContext* context,
                                 const v1::RelayRequest* request,
                                 v1::RelayResponse* response) override {
    auto* poll =
        new LongPoll(fedpress::Call(admission_, *context, "a relay's call", {Rights::kRelay}));
    const Result<Caller> caller = poll->call().CallerOf(*request);
    const std::optional<RelayApi::Kind> kind = KindOf(*request);
    if (!caller.ok() || !kind) {
      poll->End(caller.ok() ? FailedPrecondition("this server does not know that call")
                            : caller.status());
      return poll;
    }
    admission_.api().relays.Call(*kind, caller->name, AsBytes(request->body()), poll->abandoned(),
                                 [=](Result<std::string> body) {
                                   if (body.ok()) response->set_body(std::move(*body));
                                   poll->End(body.status());
                                 });
    return poll;
  }

 private:
  Admission& admission_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeRelayService(Admission& admission) {
  return std::make_unique<RelayService>(admission);
}

}  // namespace fedpress
