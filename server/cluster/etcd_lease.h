#ifndef FEDPRESS_SERVER_CLUSTER_ETCD_LEASE_H_
#define FEDPRESS_SERVER_CLUSTER_ETCD_LEASE_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <thread>

#include "server/job/cluster_config.h"
#include "server/store/lease.h"

namespace fedpress {

// One term as the leader of a job's servers. It is renewed on a thread of its own, and given up
// when this goes, so that the next leader need not wait.
class EtcdLease final : public Lease {
 public:
  // Reads the TLS files, and connects later.
  static Result<std::unique_ptr<EtcdLease>> Create(const ClusterConfig& config);
  ~EtcdLease() override;

  // One try to begin the term. Fails with kUnavailable, saying who leads or what is wrong.
  Status Campaign();

  Status Confirm() override;
  Result<std::optional<std::string>> ReadPointer() override;
  Status SwapPointer(const std::string& pointer) override;
  bool SeemsHeld() const override;

 private:
  class Client;

  explicit EtcdLease(std::unique_ptr<Client> client);

  void Renew(const std::stop_token& stop);

  const std::unique_ptr<Client> client_;
  int64_t id_ = 0;
  mutable std::atomic<Time> held_until_ = Time::min();
  std::jthread renewer_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_CLUSTER_ETCD_LEASE_H_
