#ifndef FEDPRESS_SERVER_JOB_ROUND_HOOK_H_
#define FEDPRESS_SERVER_JOB_ROUND_HOOK_H_

#include "server/config/job_config.h"
#include "server/modes/round_mode.h"

namespace fedpress {

// Calls the on_round hook, if the job has one and it has not heard of the head yet, and stores what
// it decides. Returns whether that changes the next round. The head's evaluation must be over.
Result<bool> CallRoundHook(const JobConfig& config, Store& store, const KeepWaiting& keep_waiting);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_JOB_ROUND_HOOK_H_
