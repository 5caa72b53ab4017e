#include <functional>

#include "proto/federation.grpc.pb.h"
#include "server/transport/grpc/call.h"
#include "server/transport/grpc/service.h"

namespace fedpress {
namespace {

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

}  // namespace

std::unique_ptr<grpc::Service> MakeAdminService(Admission& admission) {
  return std::make_unique<AdminService>(admission);
}

}  // namespace fedpress
