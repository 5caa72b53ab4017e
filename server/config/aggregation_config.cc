#include "server/config/aggregation_config.h"

#include <string>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include "core/toml_reader.h"
#include "server/aggregation/strategies/built_in.h"

namespace fedpress {
namespace {

void WeighEqually(std::string_view why, TomlReader& table, JobConfig& job) {
  if (table.Has("weighting") && job.aggregation.by_examples) table.Fail("weighting", why);
  job.aggregation.by_examples = false;
}

void FitToAsynchronous(const StrategyTraits& traits, TomlReader& table, JobConfig& job) {
  RoundRules& rules = job.round_rules;
  rules.max_staleness = traits.max_staleness;
  rules.concurrency = traits.concurrency.value_or(5 * rules.clients_per_round);
  const auto refuse = [&](fmt::format_string<const std::string&> why) {
    table.Fail("strategy", fmt::format(why, std::as_const(job.aggregation.name)));
  };
  if (rules.extra_places > 0)
    refuse("{} waits for no straggler, so selection.extra_clients has no use; set concurrency");
  if (rules.min_waiting > 0 || rules.wait)
    refuse("{} hands tasks out all the time, so selection cannot wait");
  if (job.evaluation.every > 0 && job.evaluation.rules) {
    refuse(
        "clients evaluate between rounds, and {}'s rounds overlap; drop evaluation.every to "
        "evaluate only the final model, or use evaluation.command");
  }
}

void FitToStrategy(const Strategy& strategy, TomlReader& table, JobConfig& job) {
  const StrategyTraits& traits = strategy.traits();
  if (traits.is_robust)
    WeighEqually("a robust rule weighs equally, since a client can claim any count", table, job);
  if (traits.stateful_clients) {
    WeighEqually("the server's state is the plain mean of the clients'", table, job);
    if (job.aggregation.max_norm)
      table.Fail("max_norm", "clipping would part the server's state from the clients'");
    if (*traits.stateful_clients < job.round_rules.clients_per_round)
      table.Fail("clients", "it is less than job.clients_per_round");
  }
  if (traits.max_staleness > 0) FitToAsynchronous(traits, table, job);
  const size_t fewest = job.round_rules.min_clients;
  if (const Status works = strategy.CheckCohort(fewest); !works.ok())
    table.Fail("strategy",
               fmt::format("of job.min_clients = {} updates {}", fewest, works.message()));
  for (const auto& [key, value] : traits.task_config.entries) {
    if (job.task_config.At(1).Find(key) != nullptr)
      table.Fail(key, fmt::format("job.config has a {} too; keep only this one", key));
  }
  job.task_config.Change(1, traits.task_config);
}

}  // namespace

void ReadAggregation(TomlReader& table, JobConfig& job) {
  const auto makers = StrategyMakers();
  std::vector<std::string> names;
  names.reserve(makers.size());
  for (const auto& [name, maker] : makers) names.push_back(name);

  AggregationConfig& config = job.aggregation;
  config.name = table.Choice("strategy", names).value_or("fedavg");
  config.by_examples = table.Choice("weighting", {"examples", "equal"}) != "equal";
  config.max_norm = table.Number("max_norm", "(0, inf)");
  config.max_examples = table.Integer("max_examples", 1, INT64_MAX);
  if (job.hooks.aggregate) {
    if (table.Has("strategy")) table.Fail("strategy", "the aggregate hook takes its place");
    config.name = "hook";
    config.strategy =
        std::make_shared<Strategy>(StrategyTraits{.needs_every_update = true, .is_external = true});
  } else {
    config.strategy = makers.at(config.name)(table, job.folder);
  }
  FitToStrategy(*config.strategy, table, job);
  if (config.max_examples && !config.by_examples)
    table.Fail("max_examples", "it has no effect, since updates weigh equally");

  // A key of another strategy is a likely slip, so the message says whose it is.
  for (const auto& [name, make] : makers) {
    TomlReader nothing(nullptr, "");
    make(nothing, job.folder);
    for (const std::string& key : nothing.KnownKeys()) {
      job.keys.insert("aggregation." + key);
      table.RefuseUnread(
          key, fmt::format("strategy {} has no such setting, but {} has", config.name, name));
    }
  }
}

}  // namespace fedpress
