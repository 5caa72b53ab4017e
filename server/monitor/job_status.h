// A job's state and history, as `fedpress status` and the dashboard show them.

#ifndef FEDPRESS_SERVER_MONITOR_JOB_STATUS_H_
#define FEDPRESS_SERVER_MONITOR_JOB_STATUS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include "server/job/job_config.h"
#include "server/store/snapshot.h"

namespace fedpress {

// A round's record without the lists of clients.
struct RoundSummary {
  struct Evaluated {
    Metrics metrics;
    Metrics client_metrics;
    Metrics server_metrics;
    size_t clients = 0;
    int64_t examples = 0;
    Traffic traffic;
    std::string failure;
    std::string warning;
  };

  static RoundSummary Of(const Commit& commit);

  uint32_t round = 0;
  size_t clients = 0;
  int64_t examples = 0;
  Metrics metrics;
  Traffic traffic;
  double seconds = 0;
  std::string closed_at;
  std::string failure;
  std::optional<Evaluated> evaluation;
  std::optional<SecureSummary> secure;
  std::optional<PrivacySpent> privacy;
  bool is_lost = false;  // Its record is; so only `round` is known.
};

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
  std::optional<std::string> early_stop;  // Why patience has run out.
  bool has_spent_budget = false;
  std::optional<PrivacySpent> privacy;
  std::optional<double> budget;
  std::optional<BestModel> best;
  std::vector<Rollback> rollbacks;
  std::optional<LiveStatus> live;
  std::vector<RoundSummary> history;  // From round 1.

 private:
  std::vector<std::string> hashes_;  // Of the commits in `history`.
};

nlohmann::ordered_json JsonOf(const RoundSummary& round);
nlohmann::ordered_json JsonOf(const JobStatus& status);
nlohmann::ordered_json JsonWithoutHistory(const JobStatus& status);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_MONITOR_JOB_STATUS_H_
