#ifndef FEDPRESS_SERVER_MODES_PRIVACY_PARTICIPATION_H_
#define FEDPRESS_SERVER_MODES_PRIVACY_PARTICIPATION_H_

#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "server/config/job_config.h"
#include "server/scheduling/scheduler.h"
#include "server/storage/snapshot.h"

namespace fedpress {

// The account of the job in `snapshot`, or of a new one. Records that have been lost since the last
// commit raise what the next round may cost.
Result<std::optional<PrivacySpent>> AccountOf(const JobConfig& config, const Snapshot* snapshot);

// Which rounds each client has been in, for the privacy account and the limits on participation.
// Rounds that a rollback has replaced count like any others.
class Participation {
 public:
  // Both must outlive this. It bars clients in the scheduler.
  Participation(const JobConfig& config, Scheduler& scheduler)
      : config_(config), scheduler_(scheduler) {}

  // At the start, and after a rollback.
  Status Recount(const Snapshot& snapshot);

  // A secretly sampled round costs everyone. Any other costs only those who are in it.
  PrivacySpent Charge(PrivacySpent account, const RoundRecord& record) const;

  // Once the round is committed.
  void Add(const RoundRecord& record);

 private:
  struct Turns {
    uint32_t count = 0;
    uint32_t last = 0;  // Its place among all rounds that have run.
  };

  bool IsNeeded() const;
  void Note(uint32_t place, const RoundRecord& record);
  void AddBar(const std::string& client, const Turns& turns, std::vector<Bars::Bar>& bars) const;

  const JobConfig& config_;
  Scheduler& scheduler_;
  std::unordered_map<std::string, Turns> turns_;
  uint32_t replaced_rounds_ = 0;
  uint64_t list_id_ = 0;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_MODES_PRIVACY_PARTICIPATION_H_
