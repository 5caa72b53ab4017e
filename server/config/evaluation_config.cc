#include "server/config/evaluation_config.h"

#include "server/config/common_values.h"
#include "server/system/command.h"

namespace fedpress {

void ReadEvaluation(TomlReader& table, JobConfig& config) {
  EvaluationConfig& evaluation = config.evaluation;
  evaluation.command = ReadCommand(table, config.folder);
  config.where["evaluation.command"] = table.Where("command");
  evaluation.has_hook = config.hooks.evaluate;
  if (evaluation.has_hook && evaluation.command)
    table.Fail("command", "the evaluate hook takes its place");
  if (const auto clients = table.Integer("clients", 1, kMaxCount)) {
    evaluation.rules = {
        .clients_per_round = static_cast<size_t>(*clients),
        .min_clients = 0,
        .timeout = ReadPeriod(table, "timeout").value_or(config.round_rules.timeout),
        .lease = config.round_rules.lease};
    evaluation.lossless = table.Boolean("lossless").value_or(true);
  }
  if (evaluation.IsOn()) {
    evaluation.every = static_cast<uint32_t>(
        table.Integer("every", 1, kMaxCount).value_or(evaluation.has_hook ? 1 : 0));
    evaluation.best_metric = table.Text("best");
  }
  if (evaluation.best_metric) {
    const std::optional<std::string> goal = table.Choice("goal", {"max", "min"});
    if (!goal) table.Fail("goal", R"(required with best: "max" or "min")");
    evaluation.higher_is_better = goal == "max";
    evaluation.patience = table.Integer("patience", 1, kMaxCount);
    if (evaluation.every == 0) table.Fail("best", "only the final model is evaluated; set every");
  }
  for (const char* key : {"timeout", "lossless"})
    table.RefuseUnread(key, "it needs evaluation.clients");
  for (const char* key : {"every", "best"})
    table.RefuseUnread(
        key, R"(it needs evaluation.clients or evaluation.command, or "evaluate" in job.hooks)");
  for (const char* key : {"goal", "patience"}) table.RefuseUnread(key, "it needs evaluation.best");
}

}  // namespace fedpress
