// The job file's [compression] table and its [[layer]] rules.

#ifndef FEDPRESS_SERVER_CONFIG_COMPRESSION_CONFIG_H_
#define FEDPRESS_SERVER_CONFIG_COMPRESSION_CONFIG_H_

#include "core/toml_reader.h"
#include "server/config/job_config.h"

namespace fedpress {

void ReadCompression(TomlReader& table, JobConfig& config);

// After ReadCompression, which loads the plug-ins.
void ReadLayer(TomlReader& table, JobConfig& config);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_CONFIG_COMPRESSION_CONFIG_H_
