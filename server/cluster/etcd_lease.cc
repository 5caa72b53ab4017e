#include "server/cluster/etcd_lease.h"

#include <unistd.h>

#include <array>
#include <chrono>
#include <tuple>
#include <utility>
#include <vector>

#include <grpcpp/grpcpp.h>

#include "core/errors.h"
#include "core/pause.h"
#include "core/pem.h"
#include "core/text.h"
#include "proto/etcd.grpc.pb.h"
#include "server/identity/certificates.h"

namespace fedpress {
namespace {

using etcdserverpb::Outcome;
using etcdserverpb::Transaction;

Result<std::shared_ptr<grpc::ChannelCredentials>> CredentialsFor(const ClusterConfig& config) {
  if (!config.etcd_ca) return grpc::InsecureChannelCredentials();
  ASSIGN_OR_RETURN(const std::string authorities,
                   Within(ReadCertificates(*config.etcd_ca), "cluster.etcd_ca"));
  ASSIGN_OR_RETURN(const Identity own,
                   config.etcd_key
                       ? Within(Identity::Read(config.etcd_certificate.value(), *config.etcd_key),
                                "cluster.etcd_certificate")
                       : Identity());
  return grpc::SslCredentials({authorities, own.key, own.certificate});
}

void Require(Transaction::Condition::Subject subject, const std::string& key, int64_t value,
             Transaction& transaction) {
  Transaction::Condition& condition = *transaction.add_conditions();
  condition.set_subject(subject);
  condition.set_key(key);
  if (subject == Transaction::Condition::CREATED) condition.set_created(value);
  if (subject == Transaction::Condition::MODIFIED) condition.set_modified(value);
  if (subject == Transaction::Condition::LEASE) condition.set_lease(value);
}

void Put(const std::string& key, const std::string& value, int64_t lease,
         Transaction& transaction) {
  Transaction::Put& put = *transaction.add_actions()->mutable_put();
  put.set_key(key);
  put.set_value(value);
  put.set_lease(lease);
}

std::string ThisProcess() {
  std::array<char, 256> host{};
  ::gethostname(host.data(), host.size() - 1);
  return fmt::format("{}, process {}", host.data(), ::getpid());
}

}  // namespace

// Tries each of etcd's members in turn. Every call here may be repeated.
class EtcdLease::Client {
 public:
  Client(const ClusterConfig& config, const std::shared_ptr<grpc::ChannelCredentials>& credentials)
      : term(config.lease),
        leader_key("/" + config.name + "/leader"),
        pointer_key("/" + config.name + "/pointer") {
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
    arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
    arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 10'000);
    arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 5000);
    for (const Address& address : config.etcd) {
      addresses_.push_back(address.ToString());
      members_.push_back(
          grpc::CreateCustomChannel("dns:///" + addresses_.back(), credentials, arguments));
    }
  }

  template <typename Service, typename Call>
  Status Ask(Call call) {
    grpc::Status status;
    for (size_t tries = 0, member = preferred_; tries < members_.size();
         ++tries, member = (member + 1) % members_.size()) {
      grpc::ClientContext context;
      context.set_deadline(std::chrono::system_clock::now() + Milliseconds(term) / 4);
      context.AddMetadata("hasleader", "true");  // A member that is cut off then says so at once.
      context.set_wait_for_ready(true);          // gRPC reconnects only while a call waits.
      typename Service::Stub stub(members_[member]);
      status = call(stub, context);
      if (!status.ok()) continue;
      preferred_ = member;
      return {};
    }
    return Unavailable("etcd does not answer at {}: {}", Joined(addresses_),
                       Quoted(status.error_message()));
  }

  Result<Outcome> Run(const Transaction& transaction) {
    Outcome outcome;
    RETURN_IF_ERROR(Ask<etcdserverpb::KV>(
        [&](auto& stub, auto& context) { return stub.Txn(&context, transaction, &outcome); }));
    return outcome;
  }

  // With `lease`, only as its leader. An absent key has an empty value, and was modified at 0.
  Result<Outcome::Entry> Get(const std::string& key, std::optional<int64_t> lease) {
    Transaction transaction;
    if (lease) Require(Transaction::Condition::LEASE, leader_key, *lease, transaction);
    transaction.add_actions()->mutable_get()->set_key(key);
    ASSIGN_OR_RETURN(const Outcome outcome, Run(transaction));
    if (!outcome.conditions_held() || outcome.answers().empty())
      return Unavailable("this server is no longer the leader");
    const auto& entries = outcome.answers(0).found().entries();
    return entries.empty() ? Outcome::Entry() : entries[0];
  }

  void Revoke(int64_t lease) {
    etcdserverpb::LeaseId request;
    request.set_id(lease);
    etcdserverpb::LeaseState unused;
    std::ignore = Ask<etcdserverpb::Lease>(
        [&](auto& stub, auto& context) { return stub.LeaseRevoke(&context, request, &unused); });
  }

  const std::chrono::seconds term;
  const std::string leader_key;
  const std::string pointer_key;

 private:
  std::vector<std::string> addresses_;
  std::vector<std::shared_ptr<grpc::Channel>> members_;
  std::atomic<size_t> preferred_ = 0;
};

EtcdLease::EtcdLease(std::unique_ptr<Client> client) : client_(std::move(client)) {}

Result<std::unique_ptr<EtcdLease>> EtcdLease::Create(const ClusterConfig& config) {
  ASSIGN_OR_RETURN(const auto credentials, CredentialsFor(config));
  return std::unique_ptr<EtcdLease>(new EtcdLease(std::make_unique<Client>(config, credentials)));
}

EtcdLease::~EtcdLease() {
  renewer_ = {};
  if (id_ != 0) client_->Revoke(id_);
}

Status EtcdLease::Campaign() {
  ASSIGN_OR_RETURN(const Outcome::Entry leader, client_->Get(client_->leader_key, std::nullopt));
  if (leader.modified() != 0) return Unavailable("the leader is {}", Quoted(leader.value()));

  const Time began = std::chrono::steady_clock::now();
  etcdserverpb::Grant request;
  request.set_seconds(client_->term.count());
  etcdserverpb::LeaseState lease;
  RETURN_IF_ERROR(client_->Ask<etcdserverpb::Lease>(
      [&](auto& stub, auto& context) { return stub.LeaseGrant(&context, request, &lease); }));
  Transaction claim;
  Require(Transaction::Condition::CREATED, client_->leader_key, 0, claim);
  Put(client_->leader_key, ThisProcess(), lease.id(), claim);
  if (const Result<Outcome> outcome = client_->Run(claim);
      !outcome.ok() || !outcome->conditions_held()) {
    client_->Revoke(lease.id());
    return outcome.ok() ? Unavailable("another server has just been elected") : outcome.status();
  }
  id_ = lease.id();
  held_until_ = began + client_->term;
  renewer_ = std::jthread([this](const std::stop_token& stop) { Renew(stop); });
  return {};
}

void EtcdLease::Renew(const std::stop_token& stop) {
  etcdserverpb::LeaseId request;
  request.set_id(id_);
  while (Pause(Milliseconds(client_->term) / 5, stop) && SeemsHeld()) {
    const Time began = std::chrono::steady_clock::now();
    etcdserverpb::LeaseState lease;
    const Status answered = client_->Ask<etcdserverpb::Lease>([&](auto& stub, auto& context) {
      const auto stream = stub.LeaseKeepAlive(&context);
      const bool has_answer = stream->Write(request) && stream->Read(&lease);
      context.TryCancel();
      const grpc::Status ended = stream->Finish();
      return has_answer ? grpc::Status::OK : grpc::Status(grpc::UNAVAILABLE, ended.error_message());
    });
    // The key may have been deleted by hand, under a lease that lives.
    if (Time before = held_until_;
        answered.ok() && lease.seconds() > 0 && Confirm().ok() && SeemsHeld()) {
      held_until_.compare_exchange_strong(before, began + client_->term);
    }
  }
}

bool EtcdLease::SeemsHeld() const {
  if (std::chrono::steady_clock::now() < held_until_.load()) return true;
  held_until_ = Time::min();
  return false;
}

Status EtcdLease::Confirm() { return client_->Get(client_->leader_key, id_).status(); }

Result<std::optional<std::string>> EtcdLease::ReadPointer() {
  ASSIGN_OR_RETURN(const Outcome::Entry pointer, client_->Get(client_->pointer_key, id_));
  return pointer.modified() != 0 ? std::optional(pointer.value()) : std::nullopt;
}

// The second condition keeps a swap that was given up from arriving after a later one.
Status EtcdLease::SwapPointer(const std::string& pointer) {
  ASSIGN_OR_RETURN(const Outcome::Entry before, client_->Get(client_->pointer_key, id_));
  Transaction swap;
  Require(Transaction::Condition::LEASE, client_->leader_key, id_, swap);
  Require(Transaction::Condition::MODIFIED, client_->pointer_key, before.modified(), swap);
  Put(client_->pointer_key, pointer, 0, swap);
  ASSIGN_OR_RETURN(const Outcome outcome, client_->Run(swap));
  return outcome.conditions_held() ? Status() : Unavailable("etcd has refused the commit");
}

}  // namespace fedpress
