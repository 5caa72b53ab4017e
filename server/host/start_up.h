// From a job file to a job that is ready to start.

#ifndef FEDPRESS_SERVER_HOST_START_UP_H_
#define FEDPRESS_SERVER_HOST_START_UP_H_

#include <memory>
#include <string>
#include <vector>

#include "server/host/job.h"

namespace fedpress {

// Checks the model against the job file, and opens or starts the state folder.
Result<std::unique_ptr<Job>> OpenJob(JobConfig config, JobResources resources,
                                     Lease* lease = nullptr);

// Finds the same mistakes, but changes nothing, so a server may be running on the folder.
Status CheckJob(const JobConfig& config, bool reads_state, spdlog::logger& log);

// The same with the state folder, and without a log: it returns the warnings.
Result<std::vector<std::string>> CheckJobQuietly(const JobConfig& config);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_HOST_START_UP_H_
