#include "server/process/etcd/etcd_client.h"

#include <chrono>
#include <tuple>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <grpcpp/grpcpp.h>
#include <spdlog/logger.h>

#include "core/errors.h"
#include "core/pause.h"
#include "core/text.h"
#include "proto/etcd.grpc.pb.h"

namespace fedpress {
namespace {

constexpr Milliseconds kRedialPause(500);
constexpr Milliseconds kTlsFilesPeriod(1000);

std::shared_ptr<grpc::Channel> Dial(const Address& member, const EtcdTls& tls) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, 5000);  // The time to connect.
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 10'000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 5000);
  return grpc::CreateCustomChannel(
      "dns:///" + member.ToString(),
      tls.authorities.empty() ? grpc::InsecureChannelCredentials()
                              : grpc::SslCredentials({tls.authorities, tls.key, tls.certificate}),
      arguments);
}

bool CannotConnect(grpc::Channel& channel) {
  return channel.GetState(/*try_to_connect=*/false) == GRPC_CHANNEL_TRANSIENT_FAILURE;
}

std::string TroubleOf(const grpc::Status& failure, grpc::Channel& channel) {
  if (failure.error_code() != grpc::DEADLINE_EXCEEDED) return Quoted(failure.error_message());
  return channel.GetState(/*try_to_connect=*/false) == GRPC_CHANNEL_READY
             ? "it is connected, but silent"
             : "no connection was made in time";
}

}  // namespace

EtcdClient::EtcdClient(ClusterConfig config, EtcdTls tls, std::shared_ptr<spdlog::logger> log)
    : config_(std::move(config)),
      log_(std::move(log)),
      tls_(std::move(tls)),
      members_(config_.etcd.size()) {
  if (config_.etcd_ca)
    follower_ = std::jthread([this](const std::stop_token& stop) { FollowTlsFiles(stop); });
}

Result<etcdserverpb::Outcome> EtcdClient::Run(const etcdserverpb::Transaction& transaction) {
  etcdserverpb::Outcome outcome;
  RETURN_IF_ERROR(Ask([&](const Channel& channel, grpc::ClientContext& context) {
    return etcdserverpb::KV::Stub(channel).Txn(&context, transaction, &outcome);
  }));
  return outcome;
}

Result<int64_t> EtcdClient::Grant() {
  etcdserverpb::Grant request;
  request.set_seconds(config_.lease.count());
  etcdserverpb::LeaseState state;
  RETURN_IF_ERROR(Ask([&](const Channel& channel, grpc::ClientContext& context) {
    return etcdserverpb::Lease::Stub(channel).LeaseGrant(&context, request, &state);
  }));
  return state.id();
}

Result<bool> EtcdClient::KeepAlive(int64_t lease) {
  etcdserverpb::LeaseId request;
  request.set_id(lease);
  etcdserverpb::LeaseState state;
  RETURN_IF_ERROR(Ask([&](const Channel& channel, grpc::ClientContext& context) {
    etcdserverpb::Lease::Stub stub(channel);
    const auto stream = stub.LeaseKeepAlive(&context);
    const bool has_answer = stream->Write(request) && stream->Read(&state);
    if (has_answer) context.TryCancel();
    const grpc::Status ended = stream->Finish();
    if (has_answer) return grpc::Status();
    return ended.ok() ? grpc::Status(grpc::UNAVAILABLE, "it has not renewed the lease") : ended;
  }));
  return state.seconds() > 0;
}

void EtcdClient::Revoke(int64_t lease) {
  etcdserverpb::LeaseId request;
  request.set_id(lease);
  etcdserverpb::LeaseState unused;
  std::ignore = Ask([&](const Channel& channel, grpc::ClientContext& context) {
    return etcdserverpb::Lease::Stub(channel).LeaseRevoke(&context, request, &unused);
  });
}

Status EtcdClient::Diagnose() {
  MutexLock lock(mutex_);
  const std::vector<Member> members = members_;
  const EtcdTls tls = tls_;
  lock.Unlock();
  std::vector<std::string> troubles;
  for (size_t i = 0; i < members.size(); ++i) {
    const bool may_be_tls = members[i].channel != nullptr && CannotConnect(*members[i].channel);
    troubles.push_back((may_be_tls ? DiagnoseEtcdTls(config_.etcd[i], tls) : std::nullopt)
                           .value_or(members[i].trouble));
  }
  return Failure(troubles);
}

// A call does not wait for a connection that has failed, so it gets the reason and not a timeout.
Status EtcdClient::Ask(
    const std::function<grpc::Status(const Channel&, grpc::ClientContext&)>& call) {
  std::vector<std::string> troubles(config_.etcd.size());
  for (size_t tries = 0, member = preferred_; tries < troubles.size();
       ++tries, member = (member + 1) % troubles.size()) {
    const Channel channel = ChannelTo(member);
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + Milliseconds(config_.lease) / 4);
    context.AddMetadata("hasleader", "true");  // A member that is cut off then says so at once.
    const grpc::Status status = call(channel, context);
    if (status.ok()) {
      preferred_ = member;
      return {};
    }
    troubles[member] = TroubleOf(status, *channel);
    const MutexLock lock(mutex_);
    members_[member].trouble = troubles[member];
  }
  return Failure(troubles);
}

// A channel that has failed is replaced. Left to itself it would reconnect only while a call waits
// on it, and after failures of DNS it would look the name up ever more rarely.
EtcdClient::Channel EtcdClient::ChannelTo(size_t member) {
  const MutexLock lock(mutex_);
  auto& [channel, dialled, trouble] = members_[member];
  const Time now = std::chrono::steady_clock::now();
  if (channel == nullptr || (now - dialled > kRedialPause && CannotConnect(*channel))) {
    channel = Dial(config_.etcd[member], tls_);
    dialled = now;
  }
  return channel;
}

Status EtcdClient::Failure(const std::vector<std::string>& troubles) const {
  std::vector<std::string> addresses;
  std::vector<std::string> reasons;
  for (size_t i = 0; i < troubles.size(); ++i) {
    addresses.push_back(config_.etcd[i].ToString());
    reasons.push_back(troubles.size() == 1 ? troubles[i]
                                           : fmt::format("at {}, {}", addresses[i], troubles[i]));
  }
  return Unavailable("etcd does not answer at {}: {}", Joined(addresses), fmt::join(reasons, "; "));
}

// A key and its certificate are seldom replaced at one stroke, so bad files are logged only if
// they are still bad at the next reading.
void EtcdClient::FollowTlsFiles(const std::stop_token& stop) {
  for (int bad_readings = 0; Pause(kTlsFilesPeriod, stop);) {
    const Result<EtcdTls> tls = EtcdTls::Read(config_);
    bad_readings = tls.ok() ? 0 : bad_readings + 1;
    if (bad_readings == 2)
      log_->error("etcd's earlier TLS files stay in force: {}", tls.status().message());
    MutexLock lock(mutex_);
    if (!tls.ok() || *tls == tls_) continue;
    tls_ = *tls;
    for (Member& member : members_) member.channel = nullptr;
    lock.Unlock();
    log_->info("read etcd's TLS files again");
  }
}

}  // namespace fedpress
