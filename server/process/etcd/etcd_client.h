#ifndef FEDPRESS_SERVER_PROCESS_ETCD_ETCD_CLIENT_H_
#define FEDPRESS_SERVER_PROCESS_ETCD_ETCD_CLIENT_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <spdlog/fwd.h>

#include "core/mutex.h"
#include "proto/etcd.pb.h"
#include "server/process/etcd/etcd_tls.h"

namespace fedpress {

// Calls to etcd. Each tries the members in turn, so it must be safe to repeat, and fails with
// kUnavailable and every member's reason. TLS files that change are read again. Thread-safe.
class EtcdClient {
 public:
  // It connects at the first call.
  EtcdClient(ClusterConfig config, EtcdTls tls, std::shared_ptr<spdlog::logger> log);

  Result<etcdserverpb::Outcome> Run(const etcdserverpb::Transaction& transaction);

  // A lease lasts for cluster.lease. KeepAlive is false if it has ended already.
  Result<int64_t> Grant();
  Result<bool> KeepAlive(int64_t lease);
  void Revoke(int64_t lease);

  // Why the last call failed, in more detail. This may take a second for each member.
  Status Diagnose();

 private:
  using Channel = std::shared_ptr<grpc::Channel>;

  struct Member {
    Channel channel;
    Time dialled;
    std::string trouble;
  };

  Status Ask(const std::function<grpc::Status(const Channel&, grpc::ClientContext&)>& call);
  Channel ChannelTo(size_t member);
  Status Failure(const std::vector<std::string>& troubles) const;
  void FollowTlsFiles(const std::stop_token& stop);

  const ClusterConfig config_;
  const std::shared_ptr<spdlog::logger> log_;
  std::atomic<size_t> preferred_ = 0;

  Mutex mutex_;
  EtcdTls tls_ FEDPRESS_GUARDED_BY(mutex_);
  std::vector<Member> members_ FEDPRESS_GUARDED_BY(mutex_);  // In the order of cluster.etcd.

  std::jthread follower_;  // Rereads the TLS files, so that slow storage holds up no call.
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_PROCESS_ETCD_ETCD_CLIENT_H_
