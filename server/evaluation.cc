#include "server/evaluation.h"

#include <nlohmann/json.hpp>

#include "core/errors.h"
#include "core/report.h"
#include "core/text.h"
#include "server/job/job_plan.h"

namespace fedpress {
namespace {

// Programs log before they print their result, so this takes the last object that starts a line.
Result<Metrics> ParseMetrics(std::string_view output) {
  const size_t line = output.rfind("\n{");
  const std::string_view text = line == std::string_view::npos ? output : output.substr(line + 1);
  Report report;
  try {
    nlohmann::json::parse(text).get_to(report.metrics);
  } catch (const nlohmann::json::exception&) {
    return InvalidArgument(
        R"(expected its output to end with finite numbers in JSON, as in {{"loss": 0.5}}, got {})",
        Quoted(Trimmed(text)));
  }
  RETURN_IF_ERROR(CheckReport(report));
  return report.metrics;
}

}  // namespace

Result<Metrics> EvaluateOnServer(const JobParts& parts, const KeepWaiting& keep_waiting) {
  ASSIGN_OR_RETURN(const ScratchFolder folder, ScratchFolder::Create(parts.store.epoch_folder()));
  const Path model = folder.path() / "model.safetensors";
  RETURN_IF_ERROR(parts.store.snapshot().Export(parts.store.head().record.round, model));
  ASSIGN_OR_RETURN(const std::string output,
                   parts.config.evaluation.command.value().Run(model, keep_waiting));
  return ParseMetrics(output);
}

Status CheckHasBestMetric(const EvaluationConfig& config, const Metrics& metrics) {
  if (!config.best_metric || metrics.contains(*config.best_metric)) return {};
  return NotFound("it has no metric {}, which evaluation.best names", Quoted(*config.best_metric));
}

std::optional<BestModel> ChooseBest(const EvaluationConfig& config, const Commit& head,
                                    const Metrics& metrics) {
  std::optional<BestModel> best = head.best;
  if (!config.best_metric) return best;
  if (const auto found = metrics.find(*config.best_metric); found != metrics.end()) {
    const auto& [metric, value] = *found;
    if (!HasComparableBest(config, head) ||
        (config.higher_is_better ? value > best->value : value < best->value)) {
      return BestModel{metric, config.higher_is_better, value, head.record.round, head.master};
    }
  }
  if (best) ++best->evaluations_since;
  return best;
}

}  // namespace fedpress
