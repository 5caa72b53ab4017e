#ifndef FEDPRESS_CLIENT_CHANNEL_H_
#define FEDPRESS_CLIENT_CHANNEL_H_

#include <memory>

#include <grpcpp/channel.h>

#include "fedpress/client.h"

namespace fedpress::internal {

// A connection of its own to the server, made when it is first used.
std::shared_ptr<grpc::Channel> MakeChannel(const ClientOptions& options);

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_CHANNEL_H_
