#include <functional>

#include "proto/federation.grpc.pb.h"
#include "server/rpc/call.h"
#include "server/rpc/service.h"

namespace fedpress {
namespace {

class AdminService final : public v1::Admin::CallbackService {
 public:
  explicit AdminService(Reception& reception) : reception_(reception) {}

  grpc::ServerUnaryReactor* SetPaused(grpc::CallbackServerContext* context,
                                      const v1::SetPausedRequest* request,
                                      v1::SetPausedResponse* /*response*/) override {
    return OnWorker(*context, [request](Coordinator& coordinator) {
      return coordinator.SetPaused(request->paused());
    });
  }

  grpc::ServerUnaryReactor* RollBack(grpc::CallbackServerContext* context,
                                     const v1::RollBackRequest* request,
                                     v1::RollBackResponse* response) override {
    return OnWorker(*context, [=](Coordinator& coordinator) -> Status {
      ASSIGN_OR_RETURN(const Rollback done, coordinator.RollBack(request->round()));
      response->set_from_round(done.from_round);
      response->set_number(done.number);
      return {};
    });
  }

 private:
  grpc::ServerUnaryReactor* OnWorker(grpc::CallbackServerContext& context,
                                     std::function<Status(Coordinator&)> act) {
    grpc::ServerUnaryReactor* reactor = context.DefaultReactor();
    reception_.coordinator().workers().Post([this, &context, reactor, act = std::move(act)] {
      const Call call(reception_, context, "an admin call", {Rights::kAdmin});
      const Status admitted = call.admitted();
      reactor->Finish(call.End(admitted.ok() ? act(call.coordinator()) : admitted));
    });
    return reactor;
  }

  Reception& reception_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeAdminService(Reception& reception) {
  return std::make_unique<AdminService>(reception);
}

}  // namespace fedpress
