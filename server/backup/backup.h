#ifndef FEDPRESS_SERVER_BACKUP_BACKUP_H_
#define FEDPRESS_SERVER_BACKUP_BACKUP_H_

#include <map>
#include <string>
#include <vector>

#include "server/config/job_config.h"

namespace fedpress {

struct BackupSummary {
  std::map<std::string, uint32_t> rounds;  // Of each job, by its name.
  uint64_t bytes = 0;
  std::vector<std::string> warnings;
  std::vector<std::string> faults;  // Why jobs cannot go on from the backup as it is.
};

// Copies all that a server needs to go on with its jobs, whether or not it is running. The new
// folder's job.toml has the overrides, and names only files in that folder.
Result<BackupSummary> BackUp(const JobConfig& config, const Path& destination);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_BACKUP_BACKUP_H_
