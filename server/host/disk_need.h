#ifndef FEDPRESS_SERVER_HOST_DISK_NEED_H_
#define FEDPRESS_SERVER_HOST_DISK_NEED_H_

#include "server/config/job_tensors.h"

namespace spdlog {
class logger;
}

namespace fedpress {

// Logs the most that the state folder will take, as a warning if its disk has less.
void ReportDiskNeed(const JobConfig& config, const JobTensors& tensors, const Metadata& metadata,
                    spdlog::logger& log);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_HOST_DISK_NEED_H_
