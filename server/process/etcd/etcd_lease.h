#ifndef FEDPRESS_SERVER_PROCESS_ETCD_ETCD_LEASE_H_
#define FEDPRESS_SERVER_PROCESS_ETCD_ETCD_LEASE_H_

#include <memory>
#include <string>

#include "server/config/cluster_config.h"
#include "server/process/etcd/storage_watch.h"
#include "server/storage/lease.h"

namespace spdlog {
class logger;
}

namespace fedpress {

class EtcdClient;

// A server that would lead its job, by holding a lease in etcd.
class Candidate {
 public:
  // Reads the TLS files, and connects later.
  static Result<std::unique_ptr<Candidate>> Create(const ClusterConfig& config,
                                                   const Path& state_dir,
                                                   std::shared_ptr<spdlog::logger> log);
  ~Candidate();

  // One try to begin a term. Fails with kUnavailable, saying who leads or what is wrong.
  //
  // The lease is renewed on a thread of its own, for as long as the state folder's storage works.
  // It is given up when it goes, so that the next leader need not wait. It must not outlive this.
  Result<std::unique_ptr<Lease>> Campaign();

 private:
  class Term;

  Candidate(const ClusterConfig& config, const Path& state_dir, std::unique_ptr<EtcdClient> etcd,
            std::shared_ptr<spdlog::logger> log);

  const Milliseconds lease_time_;
  const std::string leader_key_;
  const std::string pointer_key_;
  const std::shared_ptr<spdlog::logger> log_;
  const std::unique_ptr<EtcdClient> etcd_;
  const StorageWatch storage_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_PROCESS_ETCD_ETCD_LEASE_H_
