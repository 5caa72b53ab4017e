// The job file's [selection] table.

#ifndef FEDPRESS_SERVER_CONFIG_SELECTION_CONFIG_H_
#define FEDPRESS_SERVER_CONFIG_SELECTION_CONFIG_H_

#include "server/config/job_config.h"

namespace fedpress {

// Sets the job's eligibility, and the draw's part of its round rules. [job] has been read.
void ReadSelection(TomlReader& table, JobConfig& job);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_CONFIG_SELECTION_CONFIG_H_
