// The job file's [evaluation] table.

#ifndef FEDPRESS_SERVER_CONFIG_EVALUATION_CONFIG_H_
#define FEDPRESS_SERVER_CONFIG_EVALUATION_CONFIG_H_

#include "core/toml_reader.h"
#include "server/config/job_config.h"

namespace fedpress {

// After [job], which gives the hooks and the defaults of its times.
void ReadEvaluation(TomlReader& table, JobConfig& config);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_CONFIG_EVALUATION_CONFIG_H_
