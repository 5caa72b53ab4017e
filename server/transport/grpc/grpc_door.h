#ifndef FEDPRESS_SERVER_TRANSPORT_GRPC_GRPC_DOOR_H_
#define FEDPRESS_SERVER_TRANSPORT_GRPC_GRPC_DOOR_H_

#include <memory>
#include <vector>

#include <grpcpp/server_builder.h>

#include "server/transport/grpc/enrolment_service.h"
#include "server/transport/grpc/live_credentials.h"
#include "server/transport/grpc/service.h"

namespace fedpress {

// The gRPC server, for clients, relays and admins.
class GrpcDoor {
 public:
  // `tls` is null for a job without. All must outlive this.
  static Result<std::unique_ptr<GrpcDoor>> Open(Admission& admission, EnrolmentGate& enrolment,
                                                const LiveCredentials* tls);

  // Takes over the connection's descriptor.
  void Accept(int listening, int connection);

  // Lets transfers under way go on until `deadline`, and returns once every call has ended.
  void Close(Time deadline);

 private:
  using Acceptor = grpc::experimental::ExternalConnectionAcceptor;

  GrpcDoor(Admission& admission, EnrolmentGate& enrolment, const LiveCredentials* tls)
      : admission_(admission),
        tls_(tls),
        services_(MakeServices(admission)),
        enrolment_(enrolment) {}

  Admission& admission_;
  const LiveCredentials* const tls_;
  std::vector<std::unique_ptr<grpc::Service>> services_;
  EnrolmentService enrolment_;
  std::unique_ptr<Acceptor> acceptor_;
  std::unique_ptr<Acceptor> enrolling_acceptor_;  // Null without TLS.
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSPORT_GRPC_GRPC_DOOR_H_
