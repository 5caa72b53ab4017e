#ifndef FEDPRESS_SERVER_PROCESS_ETCD_ETCD_LEASE_H_
#define FEDPRESS_SERVER_PROCESS_ETCD_ETCD_LEASE_H_

#include <memory>
#include <string>

#include "server/process/etcd/etcd_client.h"
#include "server/process/etcd/storage_watch.h"
#include "server/storage/lease.h"

namespace fedpress {

// A server that would lead its job, by holding a lease in etcd.
class Candidate {
 public:
  // It connects at the first campaign.
  Candidate(const ClusterConfig& config, const Path& state_dir, EtcdTls tls,
            std::shared_ptr<spdlog::logger> log);

  // One try to begin a term. Fails with kUnavailable, saying who leads or what is wrong.
  //
  // The lease is renewed on a thread of its own, for as long as the state folder's storage works.
  // Destroying it revokes it, so that the next leader need not wait. It must not outlive this.
  Result<std::unique_ptr<Lease>> Campaign();

 private:
  class Term;

  const Milliseconds lease_time_;
  const std::string leader_key_;
  const std::string pointer_key_;  // The main job's.
  const std::string jobs_prefix_;
  const std::shared_ptr<spdlog::logger> log_;
  EtcdClient etcd_;
  const StorageWatch storage_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_PROCESS_ETCD_ETCD_LEASE_H_
