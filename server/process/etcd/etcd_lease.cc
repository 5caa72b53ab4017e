#include "server/process/etcd/etcd_lease.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <optional>
#include <utility>

#include <spdlog/logger.h>

#include "core/errors.h"
#include "core/pause.h"
#include "core/text.h"

namespace fedpress {
namespace {

using etcdserverpb::Outcome;
using etcdserverpb::Transaction;

constexpr int kRenewalsPerLease = 5;
constexpr int kLeasesOfStoragePatience = 2;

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

// Reads a key, provided that the conditions of `transaction` hold. An absent key has an empty
// value, and was modified at 0.
Result<Outcome::Entry> Get(EtcdClient& etcd, const std::string& key, Transaction transaction = {}) {
  transaction.add_actions()->mutable_get()->set_key(key);
  ASSIGN_OR_RETURN(const Outcome outcome, etcd.Run(transaction));
  if (!outcome.conditions_held() || outcome.answers().empty())
    return Unavailable("this server is no longer the leader");
  const auto& entries = outcome.answers(0).found().entries();
  return entries.empty() ? Outcome::Entry() : entries[0];
}

}  // namespace

// One job's commit pointer, which only the leader can use.
struct EtcdPointer {
  Result<std::optional<std::string>> Read() const {
    ASSIGN_OR_RETURN(const Outcome::Entry pointer, Get(etcd, key, as_leader));
    return pointer.modified() != 0 ? std::optional(pointer.value()) : std::nullopt;
  }

  // The second condition keeps a swap that was given up from arriving after a later one.
  Status Swap(const std::string& pointer) const {
    ASSIGN_OR_RETURN(const Outcome::Entry before, Get(etcd, key, as_leader));
    Transaction swap = as_leader;
    Require(Transaction::Condition::MODIFIED, key, before.modified(), swap);
    Put(key, pointer, 0, swap);
    ASSIGN_OR_RETURN(const Outcome outcome, etcd.Run(swap));
    return outcome.conditions_held() ? Status() : Unavailable("etcd has refused the commit");
  }

  Status Drop() const {
    Transaction drop = as_leader;
    drop.add_actions()->mutable_erase()->set_key(key);
    return etcd.Run(drop).status();
  }

  EtcdClient& etcd;
  Transaction as_leader;
  std::string key;
};

// A term's lease, with a submitted job's pointer.
class JobLease final : public Lease {
 public:
  JobLease(Lease& term, EtcdPointer pointer) : term_(term), pointer_(std::move(pointer)) {}

  Status Confirm() override { return term_.Confirm(); }
  bool SeemsHeld() const override { return term_.SeemsHeld(); }
  std::unique_ptr<Lease> ForJob(const std::string& key) override { return term_.ForJob(key); }

  std::string pointer_key() const override { return pointer_.key; }
  Result<std::optional<std::string>> ReadPointer() override { return pointer_.Read(); }
  Status SwapPointer(const std::string& pointer) override { return pointer_.Swap(pointer); }
  Status DropPointer() override { return pointer_.Drop(); }

 private:
  Lease& term_;
  const EtcdPointer pointer_;
};

class Candidate::Term final : public Lease {
 public:
  // `began` is from before the lease was granted.
  Term(Candidate& owner, int64_t id, Time began)
      : owner_(owner),
        etcd_(owner.etcd_),
        id_(id),
        held_until_(began + owner.lease_time_),
        renewer_([this](const std::stop_token& stop) { KeepRenewing(stop); }) {}

  ~Term() override {
    renewer_ = {};
    etcd_.Revoke(id_);
  }

  Status Confirm() override { return Get(etcd_, owner_.leader_key_, AsLeader()).status(); }

  std::string pointer_key() const override { return pointer_.key; }
  Result<std::optional<std::string>> ReadPointer() override { return pointer_.Read(); }
  Status SwapPointer(const std::string& pointer) override { return pointer_.Swap(pointer); }
  Status DropPointer() override { return pointer_.Drop(); }

  std::unique_ptr<Lease> ForJob(const std::string& key) override {
    return std::make_unique<JobLease>(
        *this, EtcdPointer{etcd_, AsLeader(), owner_.jobs_prefix_ + key + "/pointer"});
  }

  bool SeemsHeld() const override {
    if (std::chrono::steady_clock::now() < held_until_.load()) return true;
    held_until_ = Time::min();
    return false;
  }

 private:
  Transaction AsLeader() const {
    Transaction transaction;
    Require(Transaction::Condition::LEASE, owner_.leader_key_, id_, transaction);
    return transaction;
  }

  // A failure is logged here and at once, since the server's other threads may be stuck in storage.
  void KeepRenewing(const std::stop_token& stop) {
    bool was_renewed = true;
    while (Pause(owner_.lease_time_ / kRenewalsPerLease, stop) && SeemsHeld()) {
      const Status renewed = Renew();
      if (std::exchange(was_renewed, renewed.ok()) == renewed.ok()) continue;
      if (renewed.ok()) {
        owner_.log_->info("the lease is renewed again");
      } else {
        owner_.log_->warn("the lease is not renewed: {}", renewed.message());
      }
    }
  }

  Status Renew() {
    RETURN_IF_ERROR(owner_.storage_.Check());
    const Time began = std::chrono::steady_clock::now();
    ASSIGN_OR_RETURN(const bool lives, etcd_.KeepAlive(id_));
    RETURN_IF_ERROR(Confirm());  // The key may have been deleted by hand, under a lease that lives.
    if (Time before = held_until_;
        lives && SeemsHeld() &&
        held_until_.compare_exchange_strong(before, began + owner_.lease_time_))
      return {};
    return Unavailable("it has ended");
  }

  Candidate& owner_;
  EtcdClient& etcd_;
  const int64_t id_;
  const EtcdPointer pointer_{etcd_, AsLeader(), owner_.pointer_key_};
  mutable std::atomic<Time> held_until_;
  std::jthread renewer_;
};

Candidate::Candidate(const ClusterConfig& config, const Path& state_dir, EtcdTls tls,
                     std::shared_ptr<spdlog::logger> log)
    : lease_time_(config.lease),
      leader_key_("/" + config.name + "/leader"),
      pointer_key_("/" + config.name + "/pointer"),
      jobs_prefix_("/" + config.name + "/jobs/"),
      log_(std::move(log)),
      etcd_(config, std::move(tls), log_),
      storage_(state_dir, lease_time_ / kRenewalsPerLease, kLeasesOfStoragePatience * lease_time_) {
}

Result<std::unique_ptr<Lease>> Candidate::Campaign() {
  RETURN_IF_ERROR(storage_.Check());
  const Result<Outcome::Entry> leader = Get(etcd_, leader_key_);
  if (!leader.ok()) return etcd_.Diagnose();
  if (leader->modified() != 0) return Unavailable("the leader is {}", Quoted(leader->value()));

  const Time began = std::chrono::steady_clock::now();
  ASSIGN_OR_RETURN(const int64_t lease, etcd_.Grant());
  Transaction claim;
  Require(Transaction::Condition::CREATED, leader_key_, 0, claim);
  Put(leader_key_, ThisProcess(), lease, claim);
  const Result<Outcome> outcome = etcd_.Run(claim);
  if (outcome.ok() && outcome->conditions_held())
    return std::unique_ptr<Lease>(std::make_unique<Term>(*this, lease, began));
  etcd_.Revoke(lease);
  return outcome.ok() ? Unavailable("another server has just been elected") : outcome.status();
}

}  // namespace fedpress
