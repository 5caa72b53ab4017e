#ifndef FEDPRESS_CLIENT_TRANSPORT_GRPC_CHANNEL_H_
#define FEDPRESS_CLIENT_TRANSPORT_GRPC_CHANNEL_H_

#include <memory>

#include <grpcpp/channel.h>

#include "client/transport/endpoints.h"
#include "proto/federation.grpc.pb.h"

namespace fedpress::internal {

struct GrpcConnection {
  // To the one address in `options`, with their TLS and proxy. A client that has other servers to
  // turn to gives up on a silent one sooner.
  GrpcConnection(const ClientOptions& options, bool has_other_servers);

  std::shared_ptr<grpc::Channel> channel;
  std::unique_ptr<v1::Federation::Stub> stub;
};

using GrpcEndpoints = Endpoints<GrpcConnection>;

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_TRANSPORT_GRPC_CHANNEL_H_
