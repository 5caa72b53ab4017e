#ifndef FEDPRESS_SERVER_JOB_SIMULATED_ROUND_H_
#define FEDPRESS_SERVER_JOB_SIMULATED_ROUND_H_

#include "server/config/job_config.h"
#include "server/modes/round_mode.h"

namespace fedpress {

// Has the simulation do its part in a round that is open and not yet admitted: gather its clients
// for the draw, or run those that the scheduler has drawn. The round then closes as any other.
Status SimulateRound(const JobConfig& config, const OpenRound& round, Scheduler& scheduler,
                     Clock& clock, const KeepWaiting& keep_waiting);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_JOB_SIMULATED_ROUND_H_
