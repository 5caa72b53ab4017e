#ifndef FEDPRESS_SERVER_PROCESS_RELAY_H_
#define FEDPRESS_SERVER_PROCESS_RELAY_H_

#include <map>
#include <memory>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "server/process/relayed_job.h"
#include "server/process/server.h"

namespace fedpress {

// A server that takes its jobs from a root. It has no job file: its credentials say where the root
// is, and overrides set what is its own.
class Relay {
 public:
  static Result<std::unique_ptr<Relay>> Create(const Path& credentials,
                                               std::vector<Override> overrides);

  // The relay's own settings, such as [server], which are known before the root has been asked.
  const JobConfig& own_config() const { return set_up_.own_config; }

  // One try to begin a term, with the first job that the root can give. The last term's server must
  // be gone.
  Result<std::unique_ptr<Server>> Join(ServerResources resources);

  // Keeps the server's jobs the same as the root's. It returns when told to stop, or with the
  // reason why the term must end, as when the root has other settings for the server itself.
  Status Follow(Host& host, const std::stop_token& stop);

 private:
  // A job of the root's that relays may serve.
  struct Followed {
    std::unique_ptr<RelayedJob> job;
    Time next_try;
    std::string last_failure;
  };

  explicit Relay(RelaySetUp set_up) : set_up_(std::move(set_up)) {}

  Status ListJobs(const std::stop_token& stop);
  Result<RelayedJob*> Fetch(const v1::JobSummary& listed, const std::stop_token& stop);
  void MatchList(Host& host);
  Status CheckRunning(Host& host, const v1::JobSummary& listed);
  Status TryToRun(Host& host, const v1::JobSummary& listed, const std::stop_token& stop);

  const RelaySetUp set_up_;
  RootLink root_{set_up_.credentials, ""};
  std::vector<v1::JobSummary> listed_;
  Time listed_at_;
  std::map<std::string, Followed> followed_;  // By name.
  std::vector<std::string> authorities_;      // Those that the term has begun with.
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_PROCESS_RELAY_H_
