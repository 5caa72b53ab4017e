#ifndef FEDPRESS_SERVER_CONFIG_SUBMITTED_CONFIG_H_
#define FEDPRESS_SERVER_CONFIG_SUBMITTED_CONFIG_H_

#include <string>
#include <vector>

#include "server/config/job_config.h"

namespace fedpress {

// A job file that an admin has sent, and what the server has chosen for it.
struct SubmittedFile {
  std::string text;
  std::string origin;  // For messages.
  std::string name;
  std::vector<Path> model;
  Path state_dir;
};

// The job as it runs on `host`, whose own tables take the place of the file's. It loads no plug-in
// and passes no command that the host does not allow. Both are found from the host's folder.
Result<JobConfig> ParseSubmitted(const SubmittedFile& file, const HostConfig& host);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_CONFIG_SUBMITTED_CONFIG_H_
