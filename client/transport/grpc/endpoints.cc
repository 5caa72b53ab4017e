#include "client/channel.h"

#include <pthread.h>

#include <grpc/grpc.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include "client/credentials.h"
#include "client/forks.h"
#include "core/address.h"
#include "core/errors.h"
#include "proto/wire.h"

namespace fedpress::internal {

namespace {

std::atomic<bool> grpc_ran_at_fork = false;
std::atomic<bool> is_forked = false;

// gRPC stops its threads a moment after its last channel has gone, and a child may then start it
// afresh. The parent asks, since the child could find gRPC's lock held for good.
void WatchForForks() {
  [[maybe_unused]] static const int registered =
      ::pthread_atfork([] { grpc_ran_at_fork = is_forked || grpc_is_initialized() != 0; }, nullptr,
                       [] { is_forked = grpc_ran_at_fork.load(); });
}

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

// With somewhere else to go, a silent server is given up sooner.
std::shared_ptr<grpc::Channel> MakeChannel(const ClientOptions& options, bool has_others) {
  constexpr int kMaxMessageBytes = 256 << 20;  // For a manifest; frames are far smaller.
  const int ping_ms = static_cast<int>((has_others ? kEagerPingInterval : kPingInterval).count());
  WatchForForks();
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

bool IsForked() { return is_forked; }

Status CheckNotForked() {
  if (!is_forked) return {};
  return FailedPrecondition(
      "this process was forked from one with a connected client, and gRPC does not survive a fork; "
      "fork before the first client connects, or start the process with spawn or exec");
}

Endpoints::Endpoints(ClientOptions options)
    : options_(std::move(options)),
      addresses_(*Address::ParseList(options_.server)),
      endpoints_(addresses_.size()) {}

std::shared_ptr<Endpoints::Endpoint> Endpoints::current() {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<Endpoint>& endpoint = endpoints_[current_];
  if (endpoint != nullptr) return endpoint;
  auto made = std::make_shared<Endpoint>();
  made->position = current_;
  made->options = options_;
  made->options.server = addresses_[current_].ToString();
  made->channel = MakeChannel(made->options, size() > 1);
  made->stub = v1::Federation::NewStub(made->channel);
  return endpoint = std::move(made);
}

void Endpoints::MoveOnFrom(const Endpoint& unavailable) {
  const std::lock_guard lock(mutex_);
  if (endpoints_[current_].get() == &unavailable) current_ = (current_ + 1) % size();
}

void Endpoints::Reconnect(const Endpoint& endpoint) {
  const std::lock_guard lock(mutex_);
  if (endpoints_[endpoint.position].get() == &endpoint) endpoints_[endpoint.position].reset();
}

void Endpoints::NoteAnswer(Endpoint& endpoint) {
  NoteCredentialsWork();
  endpoint.heard_at = Clock::now();
  const std::lock_guard lock(mutex_);
  endpoint.silence = {};
  patience_ = kFirstPatience;
}

bool Endpoints::NoteSilence(Endpoint& endpoint, Clock::duration waited) {
  {
    const std::lock_guard lock(mutex_);
    endpoint.silence += waited;
    if (endpoint.silence < patience_) return false;
    patience_ = std::min<Clock::duration>(2 * patience_, kEagerPingInterval);
  }
  MoveOnFrom(endpoint);
  Reconnect(endpoint);
  return true;
}

}  // namespace fedpress::internal
