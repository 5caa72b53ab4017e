#include "client/transport/grpc/channel.h"

#include <grpc/grpc.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include "client/transport/connection_options.h"
#include "client/transport/fork_guard.h"
#include "proto/protocol.h"

namespace fedpress::internal {
namespace {

// Makes the channel ask the proxy for a tunnel, and returns the address to dial. gRPC's option for
// a proxy's URL would dial the server directly if it disliked the login, or if `no_proxy` in the
// environment named the server. These two arguments are what it turns that option into.
std::string TunnelThroughProxy(const ClientOptions& options, grpc::ChannelArguments& arguments) {
  const Proxy proxy = *Proxy::Parse(options.proxy);
  arguments.SetString("grpc.http_connect_server", options.server);
  if (!proxy.authorization.empty())
    arguments.SetString("grpc.http_connect_headers", "Proxy-Authorization:" + proxy.authorization);
  // This is the name that the certificate must have.
  if (options.server_name.empty()) arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, options.server);
  return proxy.address.ToString();
}

std::shared_ptr<grpc::Channel> MakeChannel(const ClientOptions& options, bool has_other_servers) {
  constexpr int kMaxMessageBytes = 256 << 20;  // For a manifest; frames are far smaller.
  const int ping_ms =
      static_cast<int>((has_other_servers ? kEagerPingInterval : kPingInterval).count());
  // gRPC shuts down a moment after its last channel has gone, and a child that is forked later may
  // use it.
  WatchForForks([] { return grpc_is_initialized() != 0; });
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, ping_ms);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, ping_ms);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // gRPC's own backoff grows to two minutes, and would keep a client away long after a restart.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, has_other_servers ? 1000 : 5000);
  if (has_other_servers)
    arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, ping_ms);  // The time to connect.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  // By default a name is looked up at most every 30 seconds, which delays a failover by DNS.
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000);
  // Otherwise `http_proxy` in the environment applies, even to a server on this machine.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  const std::string dialled =
      options.proxy.empty() ? options.server : TunnelThroughProxy(options, arguments);
  if (!options.server_name.empty()) arguments.SetSslTargetNameOverride(options.server_name);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  const auto credentials =
      options.insecure ? grpc::InsecureChannelCredentials()
                       : grpc::SslCredentials({options.ca, options.key, options.certificate});
  return grpc::CreateCustomChannel("dns:///" + dialled, credentials, arguments);
}

}  // namespace

GrpcConnection::GrpcConnection(const ClientOptions& options, bool has_other_servers)
    : channel(MakeChannel(options, has_other_servers)), stub(v1::Federation::NewStub(channel)) {}

}  // namespace fedpress::internal
