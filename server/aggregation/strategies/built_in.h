// The built-in strategies. Each function reads its own keys of [aggregation], reports mistakes to
// that table, and may adjust the job, whose other tables have been read.

#ifndef FEDPRESS_SERVER_AGGREGATION_STRATEGIES_BUILT_IN_H_
#define FEDPRESS_SERVER_AGGREGATION_STRATEGIES_BUILT_IN_H_

#include <memory>

#include "core/toml_reader.h"
#include "server/aggregation/strategy.h"
#include "server/job/job_config.h"

namespace fedpress {

std::unique_ptr<Strategy> MakeFedAvg(TomlReader& table, JobConfig& job);
std::unique_ptr<Strategy> MakeFedProx(TomlReader& table, JobConfig& job);
std::unique_ptr<Strategy> MakeFedAvgM(TomlReader& table, JobConfig& job);
std::unique_ptr<Strategy> MakeFedAdam(TomlReader& table, JobConfig& job);
std::unique_ptr<Strategy> MakeFedYogi(TomlReader& table, JobConfig& job);
std::unique_ptr<Strategy> MakeFedAdagrad(TomlReader& table, JobConfig& job);
std::unique_ptr<Strategy> MakeFedBuff(TomlReader& table, JobConfig& job);
std::unique_ptr<Strategy> MakeMedian(TomlReader& table, JobConfig& job);
std::unique_ptr<Strategy> MakeTrimmedMean(TomlReader& table, JobConfig& job);
std::unique_ptr<Strategy> MakeExternal(TomlReader& table, JobConfig& job);

// Chooses among them, and reads the keys that they share.
void ReadAggregation(TomlReader& table, JobConfig& job);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_AGGREGATION_STRATEGIES_BUILT_IN_H_
