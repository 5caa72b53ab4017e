#ifndef FEDPRESS_SERVER_CONFIG_AGGREGATION_CONFIG_H_
#define FEDPRESS_SERVER_CONFIG_AGGREGATION_CONFIG_H_

#include "server/config/job_config.h"

namespace fedpress {

// Reads the job file's [aggregation] table, and fits the job to its strategy's traits. The tables
// about rounds, selection and evaluation have been read.
void ReadAggregation(TomlReader& table, JobConfig& job);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_CONFIG_AGGREGATION_CONFIG_H_
