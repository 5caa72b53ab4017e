#ifndef FEDPRESS_SERVER_JOB_PACING_KEEPER_H_
#define FEDPRESS_SERVER_JOB_PACING_KEEPER_H_

#include <spdlog/fwd.h>

#include "server/config/job_config.h"
#include "server/scheduling/scheduler.h"
#include "server/storage/store.h"

namespace fedpress {

// Gives the scheduler what pacing must know from earlier runs: who has to rest, from the history,
// and how many devices are due when, from a small file that this keeps. The job does not depend on
// that file, so it is never synced, and failures to write it are ignored. Not thread-safe.
class PacingKeeper {
 public:
  // All must outlive this.
  PacingKeeper(const JobConfig& config, const Store& store, Scheduler& scheduler, Clock& clock,
               spdlog::logger& log)
      : config_(config), store_(store), scheduler_(scheduler), clock_(clock), log_(log) {}

  // Once, before the first round.
  void Start();

  // For a root. The first is for its start, and the second for the round that it has committed.
  Status RestoreRests();
  void NoteCommitted(const RoundRecord& record);

  void SaveIfDue(const Scheduler::Fleet& fleet);

 private:
  Path path() const;
  void Report(const Scheduler::Fleet& fleet);

  const JobConfig& config_;
  const Store& store_;
  Scheduler& scheduler_;
  Clock& clock_;
  spdlog::logger& log_;

  Time next_save_;
  bool has_file_ = false;
  bool has_reported_ = false;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_JOB_PACING_KEEPER_H_
