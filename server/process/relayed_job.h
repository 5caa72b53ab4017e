#ifndef FEDPRESS_SERVER_PROCESS_RELAYED_JOB_H_
#define FEDPRESS_SERVER_PROCESS_RELAYED_JOB_H_

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/host/host.h"
#include "server/relay/relay_loop.h"
#include "server/transport/grpc/root_link.h"

namespace fedpress {

// What a relay has without asking its root.
struct RelaySetUp {
  ClientOptions credentials;
  std::vector<Override> overrides;
  JobConfig own_config;                 // Of which only the server's tables mean anything.
  std::shared_ptr<Mirror> main_mirror;  // It locks the relay's state folder.
};

// One of the root's jobs, on a relay.
class RelayedJob {
 public:
  // Locks the job's folder. `set_up` must outlive this.
  static Result<std::unique_ptr<RelayedJob>> Create(const RelaySetUp& set_up,
                                                    JobTable::Label label);

  // Where the relay keeps a job other than the main one.
  static Path FolderOf(const HostConfig& relay, const std::string& name);

  // One try to fetch the job's settings and its model. An earlier run must have been closed.
  Status Fetch(const std::stop_token& stop);

  // These need a Fetch that has succeeded.
  const JobConfig& config() const { return config_; }
  const std::vector<std::string>& authorities() const { return authorities_; }
  Status RunOn(Host& host);

  const JobTable::Label& label() const { return label_; }
  bool is_outdated() const { return is_outdated_; }  // Whether the root has new settings.

 private:
  RelayedJob(const RelaySetUp& set_up, JobTable::Label label, Path state_dir,
             std::shared_ptr<Mirror> mirror)
      : set_up_(set_up),
        label_(std::move(label)),
        state_dir_(std::move(state_dir)),
        mirror_(std::move(mirror)) {}

  Result<JobConfig> ConfigFrom(const schema::SyncResponseT& first) const;

  const RelaySetUp& set_up_;
  const JobTable::Label label_;
  const Path state_dir_;
  const std::shared_ptr<Mirror> mirror_;
  RootLink root_{set_up_.credentials, label_.is_main ? "" : label_.name};
  std::atomic<bool> is_outdated_ = false;
  JobConfig config_;
  std::vector<std::string> authorities_;
  Snapshot snapshot_;
  std::optional<RelayStart> start_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_PROCESS_RELAYED_JOB_H_
