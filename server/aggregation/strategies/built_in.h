// The built-in strategies. Each function reads its own keys of [aggregation], and reports mistakes
// to that table. `folder` is the job file's.

#ifndef FEDPRESS_SERVER_AGGREGATION_STRATEGIES_BUILT_IN_H_
#define FEDPRESS_SERVER_AGGREGATION_STRATEGIES_BUILT_IN_H_

#include <map>
#include <memory>
#include <string>

#include "core/toml_reader.h"
#include "server/aggregation/strategy.h"

namespace fedpress {

std::unique_ptr<Strategy> MakeFedAvgM(TomlReader& table, const Path& folder);
std::unique_ptr<Strategy> MakeFedAdam(TomlReader& table, const Path& folder);
std::unique_ptr<Strategy> MakeFedYogi(TomlReader& table, const Path& folder);
std::unique_ptr<Strategy> MakeFedAdagrad(TomlReader& table, const Path& folder);
std::unique_ptr<Strategy> MakeFedBuff(TomlReader& table, const Path& folder);
std::unique_ptr<Strategy> MakeMedian(TomlReader& table, const Path& folder);
std::unique_ptr<Strategy> MakeTrimmedMean(TomlReader& table, const Path& folder);
std::unique_ptr<Strategy> MakeKrum(TomlReader& table, const Path& folder);
std::unique_ptr<Strategy> MakeMultiKrum(TomlReader& table, const Path& folder);
std::unique_ptr<Strategy> MakeFedNova(TomlReader& table, const Path& folder);
std::unique_ptr<Strategy> MakeScaffold(TomlReader& table, const Path& folder);

double MedianOf(std::span<double> values);  // It reorders them.

using StrategyMaker = std::unique_ptr<Strategy> (*)(TomlReader& table, const Path& folder);

// All of them, by the name that a job file gives.
std::map<std::string, StrategyMaker> StrategyMakers();

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_AGGREGATION_STRATEGIES_BUILT_IN_H_
