// The settings that a job started with are what its account and its clients rely on.

#ifndef FEDPRESS_SERVER_MODES_PRIVACY_KEPT_PRIVACY_H_
#define FEDPRESS_SERVER_MODES_PRIVACY_KEPT_PRIVACY_H_

#include "server/config/job_config.h"
#include "server/storage/snapshot.h"

namespace spdlog {
class logger;
}

namespace fedpress {

// Fails, saying what differs, if `config` gives the stored job less privacy or another kind.
Status CheckSamePrivacy(const JobConfig& config, const JobRecord& job);

// Stores the fewest updates in a secure sum, unless the folder has that number already. It has a
// file of its own, since a job may have begun without it, and the job's record never changes.
Status KeepFewestInSum(const JobConfig& config, const Snapshot& snapshot, spdlog::logger& log);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_MODES_PRIVACY_KEPT_PRIVACY_H_
