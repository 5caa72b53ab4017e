// A job's state and history, as `fedpress status` and the dashboard show them.

#ifndef FEDPRESS_SERVER_MONITOR_JOB_STATUS_H_
#define FEDPRESS_SERVER_MONITOR_JOB_STATUS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include "server/config/job_config.h"
#include "server/storage/snapshot.h"
#include "server/telemetry/round_json.h"

namespace fedpress {

class JobStatus {
 public:
  // Reads the state folder, and of its history only what is new since the last call.
  Status Refresh(const JobConfig& config);

  // "new", "running", "paused", "stopped" or "finished".
  std::string_view State() const;
  Traffic TotalTraffic() const;  // Of rounds and evaluations.

  uint32_t rounds = 0;
  bool started = false;
  bool finished = false;
  bool is_stopped = false;  // By an admin, before it was finished.
  std::optional<std::string>
      early_stop;  // Why it has ended before job.rounds, unless by its budget.
  bool has_spent_budget = false;
  std::optional<PrivacySpent> privacy;
  std::optional<double> budget;
  std::optional<BestModel> best;
  std::optional<uint32_t> published;  // Its round. Refresh leaves this to the caller.
  std::vector<Rollback> rollbacks;
  std::optional<LiveStatus> live;
  std::vector<RoundSummary> history;  // From round 1.

 private:
  std::vector<std::string> hashes_;  // Of the commits in `history`.
};

nlohmann::ordered_json JsonWithoutHistory(const JobStatus& status);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_MONITOR_JOB_STATUS_H_
