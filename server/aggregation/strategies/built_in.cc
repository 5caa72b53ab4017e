// The list of strategies, and those that only set traits and so need no class of their own.

#include "server/aggregation/strategies/built_in.h"

namespace fedpress {
namespace {

std::unique_ptr<Strategy> MakeFedAvg(TomlReader& /*table*/, const Path& /*folder*/) {
  return std::make_unique<Strategy>();
}

// FedProx (Li et al. 2020) differs from federated averaging only in how clients train.
std::unique_ptr<Strategy> MakeFedProx(TomlReader& table, const Path& /*folder*/) {
  const double mu = table.Number("mu", "[0, inf)").value_or(0.01);
  return std::make_unique<Strategy>(StrategyTraits{.task_config = {{{"mu", {mu}}}}});
}

// A user's own rule, which server/aggregation/external_rule.h runs.
std::unique_ptr<Strategy> MakeExternal(TomlReader& table, const Path& folder) {
  StrategyTraits traits{
      .needs_every_update = true, .is_external = true, .command = ReadCommand(table, folder)};
  if (!traits.command) table.Fail("command", R"(required, as in command = ["python3", "rule.py"])");
  return std::make_unique<Strategy>(std::move(traits));
}

}  // namespace

std::map<std::string, StrategyMaker> StrategyMakers() {
  return {{"external", MakeExternal}, {"fedadagrad", MakeFedAdagrad},
          {"fedadam", MakeFedAdam},   {"fedavg", MakeFedAvg},
          {"fedavgm", MakeFedAvgM},   {"fedbuff", MakeFedBuff},
          {"fedprox", MakeFedProx},   {"fedyogi", MakeFedYogi},
          {"median", MakeMedian},     {"trimmed_mean", MakeTrimmedMean},
          {"fednova", MakeFedNova},   {"scaffold", MakeScaffold},
          {"krum", MakeKrum},         {"multi_krum", MakeMultiKrum}};
}

}  // namespace fedpress
