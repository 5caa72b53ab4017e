#ifndef FEDPRESS_SERVER_PROCESS_RELAY_H_
#define FEDPRESS_SERVER_PROCESS_RELAY_H_

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "server/host/job.h"
#include "server/relay/relay_loop.h"
#include "server/transport/enrolment_gate.h"
#include "server/transport/grpc/root_link.h"

namespace fedpress {

// A server that takes its job from a root. It has no job file: its credentials say where the root
// is, and overrides set what is its own.
class Relay {
 public:
  static Result<std::unique_ptr<Relay>> Create(const Path& credentials,
                                               std::vector<Override> overrides);

  // The relay's own settings, such as [server], which are known before the root has been asked.
  const JobConfig& own_config() const { return own_config_; }

  // One try to fetch the job. After a success, that job must be gone before the next.
  Result<std::unique_ptr<Job>> Join(JobResources resources);

  // Passes enrolments on to the root.
  EnrolmentGate::Registrar registrar() { return std::bind_front(&RootLink::Enrol, &root_); }

  // Whether the root's settings have changed since the last Join().
  bool is_outdated() const { return is_outdated_; }

 private:
  Relay(ClientOptions credentials, std::vector<Override> overrides, JobConfig own_config,
        Mirror mirror)
      : credentials_(std::move(credentials)),
        overrides_(std::move(overrides)),
        own_config_(std::move(own_config)),
        mirror_(std::move(mirror)) {}

  Result<JobConfig> ConfigFrom(const schema::SyncResponseT& first) const;

  const ClientOptions credentials_;
  const std::vector<Override> overrides_;
  const JobConfig own_config_;
  Mirror mirror_;
  RootLink root_{credentials_};
  std::atomic<bool> is_outdated_ = false;
  std::optional<RelayStart> start_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_PROCESS_RELAY_H_
