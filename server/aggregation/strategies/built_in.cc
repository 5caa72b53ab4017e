#include "server/aggregation/strategies/built_in.h"

#include <map>

#include <fmt/core.h>

namespace fedpress {

void ReadAggregation(TomlReader& table, JobConfig& job) {
  const std::map<std::string, decltype(&MakeFedAvg)> makers = {
      {"external", MakeExternal},       {"fedadagrad", MakeFedAdagrad}, {"fedadam", MakeFedAdam},
      {"fedavg", MakeFedAvg},           {"fedavgm", MakeFedAvgM},       {"fedbuff", MakeFedBuff},
      {"fedprox", MakeFedProx},         {"fedyogi", MakeFedYogi},       {"median", MakeMedian},
      {"trimmed_mean", MakeTrimmedMean}};
  std::vector<std::string> names;
  names.reserve(makers.size());
  for (const auto& [name, maker] : makers) names.push_back(name);

  AggregationConfig& config = job.aggregation;
  config.name = table.Choice("strategy", names).value_or("fedavg");
  config.by_examples = table.Choice("weighting", {"examples", "equal"}) != "equal";
  config.max_norm = table.Number("max_norm", "(0, inf)");
  config.max_examples = table.Integer("max_examples", 1, INT64_MAX);
  config.strategy = makers.at(config.name)(table, job);
  if (config.max_examples && !config.by_examples)
    table.Fail("max_examples", "it has no effect, since updates weigh equally");

  for (const auto& [name, make] : makers) {
    TomlReader nothing(nullptr, "");
    JobConfig unused;
    make(nothing, unused);
    for (const std::string& key : nothing.KnownKeys()) {
      job.keys.insert("aggregation." + key);
      table.RefuseUnread(
          key, fmt::format("strategy {} has no such setting, but {} has", config.name, name));
    }
  }
}

}  // namespace fedpress
