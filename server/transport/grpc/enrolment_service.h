#ifndef FEDPRESS_SERVER_TRANSPORT_GRPC_ENROLMENT_SERVICE_H_
#define FEDPRESS_SERVER_TRANSPORT_GRPC_ENROLMENT_SERVICE_H_

#include "proto/enrolment.grpc.pb.h"
#include "server/transport/enrolment_gate.h"
#include "server/transport/grpc/grpc_call.h"

namespace fedpress {

class EnrolmentService final : public v1::Enrolment::CallbackService {
 public:
  // `gate` must outlive this.
  explicit EnrolmentService(EnrolmentGate& gate) : gate_(gate) {}

  grpc::ServerUnaryReactor* Enrol(grpc::CallbackServerContext* context,
                                  const v1::EnrolRequest* request,
                                  v1::EnrolResponse* response) override {
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    gate_.Handle(ClaimOf(*context), *request, *response,
                 [=](const Status& status) { reactor->Finish(OwnVerdict(*context, status)); });
    return reactor;
  }

 private:
  EnrolmentGate& gate_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSPORT_GRPC_ENROLMENT_SERVICE_H_
