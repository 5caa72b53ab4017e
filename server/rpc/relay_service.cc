#include <chrono>
#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <utility>

#include "compression/flatbuffer.h"
#include "proto/federation.grpc.pb.h"
#include "server/rpc/call.h"
#include "server/rpc/service.h"

namespace fedpress {
namespace {

class RelayService final : public v1::Relay::CallbackService {
 public:
  explicit RelayService(Reception& reception)
      : reception_(reception), coordinator_(reception.coordinator()) {}

  grpc::ServerUnaryReactor* Call(grpc::CallbackServerContext* context,
                                 const v1::RelayRequest* request,
                                 v1::RelayResponse* response) override {
    auto* poll =
        new LongPoll(fedpress::Call(reception_, *context, "a relay's call", {Rights::kRelay}));
    const auto answer = [=](Result<std::string> body) {
      if (body.ok()) response->set_body(std::move(*body));
      poll->End(body.status());
    };
    coordinator_.workers().Post([=, this] {
      const Result<Caller> caller = poll->call().CallerOf(*request);
      if (const Status ready = caller.ok() ? coordinator_.CheckServing() : caller.status();
          !ready.ok())
        return answer(ready);
      RelayDesk& desk = coordinator_.relays();
      const ByteView body = AsBytes(request->body());
      switch (request->kind()) {
        case v1::RelayRequest::SYNC:
          return answer(desk.Sync(caller->name, body));
        case v1::RelayRequest::READ:
          return answer(desk.Read(body));
        case v1::RelayRequest::SETTLE:
          return answer(desk.Settle(body));
        case v1::RelayRequest::LISTEN:
          return Listen(body, poll->abandoned(), answer);
        default:
          return answer(FailedPrecondition("this server does not know that call"));
      }
    });
    return poll;
  }

 private:
  void Listen(ByteView body, std::stop_token abandoned,
              const std::function<void(Result<std::string>)>& answer) {
    const auto request = Parsed<schema::ListenRequestT>(body);
    if (!request.ok()) return answer(request.status());
    Parking& parking = coordinator_.relays().parking();
    parking.Park(request->generation, std::chrono::steady_clock::now() + std::chrono::seconds(5),
                 std::move(abandoned), [this, &parking, answer] {
                   coordinator_.workers().Post([&parking, answer] {
                     schema::SyncResponseT response;
                     response.generation = parking.generation();
                     answer(parking.dismissed() ? Unavailable("the server is stopping")
                                                : Result<std::string>(Serialized(response)));
                   });
                 });
  }

  Reception& reception_;
  Coordinator& coordinator_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeRelayService(Reception& reception) {
  return std::make_unique<RelayService>(reception);
}

}  // namespace fedpress
