// From a job file to a coordinator that is ready to start.

#ifndef FEDPRESS_SERVER_START_UP_H_
#define FEDPRESS_SERVER_START_UP_H_

#include <memory>

#include "server/coordinator.h"

namespace fedpress {

// Checks the model against the job file, and opens or starts the state folder.
Result<std::unique_ptr<Coordinator>> OpenJob(JobConfig config, std::shared_ptr<spdlog::logger> log,
                                             Lease* lease = nullptr);

// Finds the same mistakes, but changes nothing, so a server may be running on the folder.
Status CheckJob(const JobConfig& config, bool reads_state, spdlog::logger& log);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_START_UP_H_
