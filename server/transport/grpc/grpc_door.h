#ifndef FEDPRESS_SERVER_TRANSPORT_GRPC_GRPC_DOOR_H_
#define FEDPRESS_SERVER_TRANSPORT_GRPC_GRPC_DOOR_H_

#include <array>
#include <memory>

#include <grpcpp/server_builder.h>

#include "server/transport/grpc/live_credentials.h"
#include "server/transport/grpc/service.h"

namespace fedpress {

// The gRPC server, for clients, relays and admins.
class GrpcDoor {
 public:
  // `tls` is null for a job without. Both must outlive this.
  static Result<std::unique_ptr<GrpcDoor>> Open(Admission& admission, const LiveCredentials* tls);

  // Takes over the connection's descriptor.
  void Accept(int listening, int connection);

  // Lets transfers under way go on until `deadline`, and returns once every call has ended.
  void Close(Time deadline);

 private:
  using Acceptor = grpc::experimental::ExternalConnectionAcceptor;

  explicit GrpcDoor(Admission& admission)
      : admission_(admission), services_(MakeServices(admission)) {}

  Admission& admission_;
  std::array<std::unique_ptr<grpc::Service>, 3> services_;
  std::unique_ptr<Acceptor> acceptor_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSPORT_GRPC_GRPC_DOOR_H_
