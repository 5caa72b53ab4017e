#include "client/channel.h"

#include <fmt/core.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include "core/text.h"
#include "proto/wire.h"

namespace fedpress::internal {

std::shared_ptr<grpc::Channel> MakeChannel(const ClientOptions& options) {
  constexpr int kMaxMessageBytes = 256 << 20;  // For a manifest; frames are far smaller.
  const int ping_ms = static_cast<int>(kPingInterval.count());
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, ping_ms);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, ping_ms);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // gRPC's own backoff grows to two minutes, and would keep a client away long after a restart.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 5000);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  if (options.proxy.empty()) {
    // Otherwise `http_proxy` in the environment applies, even to a server on this machine.
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  } else {
    arguments.SetString(GRPC_ARG_HTTP_PROXY, options.proxy);
  }
  if (!options.server_name.empty()) arguments.SetSslTargetNameOverride(options.server_name);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  const auto credentials =
      options.insecure ? grpc::InsecureChannelCredentials()
                       : grpc::SslCredentials({options.ca, options.key, options.certificate});
  return grpc::CreateCustomChannel(fmt::format("dns:///{}", Trimmed(options.server)), credentials,
                                   arguments);
}

}  // namespace fedpress::internal
