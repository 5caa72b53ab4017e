#ifndef FEDPRESS_CLIENT_TRANSPORT_GRPC_CHANNEL_H_
#define FEDPRESS_CLIENT_TRANSPORT_GRPC_CHANNEL_H_

#include <memory>

#include <grpcpp/channel.h>

#include "fedpress/client.h"

namespace fedpress::internal {

// A channel to the one address in `options`, with their TLS and proxy. A client that has other
// servers to turn to gives up on a silent one sooner.
std::shared_ptr<grpc::Channel> MakeChannel(const ClientOptions& options, bool has_other_servers);

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_TRANSPORT_GRPC_CHANNEL_H_
