#include "client/channel.h"

#include <fmt/core.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include "core/address.h"
#include "core/text.h"
#include "proto/wire.h"

namespace fedpress::internal {

namespace {

// With somewhere else to go, a silent server is given up sooner.
std::shared_ptr<grpc::Channel> MakeChannel(const ClientOptions& options, bool has_others) {
  constexpr int kMaxMessageBytes = 256 << 20;  // For a manifest; frames are far smaller.
  const int ping_ms = static_cast<int>((has_others ? kEagerPingInterval : kPingInterval).count());
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, ping_ms);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, ping_ms);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // gRPC's own backoff grows to two minutes, and would keep a client away long after a restart.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, has_others ? 1000 : 5000);
  if (has_others)
    arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, ping_ms);  // The time to connect.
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

}  // namespace

Endpoints::Endpoints(const ClientOptions& options) {
  const std::vector<Address> addresses = *Address::ParseList(options.server);
  for (const Address& address : addresses) {
    Endpoint& endpoint = endpoints_.emplace_back(Endpoint{options});
    endpoint.options.server = address.ToString();
    endpoint.channel = MakeChannel(endpoint.options, addresses.size() > 1);
    endpoint.stub = v1::Federation::NewStub(endpoint.channel);
  }
}

void Endpoints::MoveOnFrom(const Endpoint& unavailable) {
  auto position = static_cast<size_t>(&unavailable - endpoints_.data());
  current_.compare_exchange_strong(position, (position + 1) % endpoints_.size());
}

}  // namespace fedpress::internal
