#include "server/modes/best_model.h"

#include "core/errors.h"
#include "core/text.h"
#include "server/config/job_plan.h"

namespace fedpress {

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

std::optional<FruitlessSearch> CountIfFruitless(const EvaluationConfig& config, const Commit& head,
                                                const Metrics& metrics) {
  if (!config.best_metric) return head.fruitless_search;
  if (HasComparableBest(config, head) || metrics.contains(*config.best_metric)) return std::nullopt;
  return FruitlessSearch{*config.best_metric, config.higher_is_better,
                         FruitlessEvaluations(config, head) + 1};
}

std::string DescribeEarlyStop(const EvaluationConfig& config, const Commit& head) {
  if (HasComparableBest(config, head))
    return fmt::format("{} has not improved since round {}", head.best->metric, head.best->round);
  return fmt::format("{} gave no {}", Counted(FruitlessEvaluations(config, head), "evaluation"),
                     Quoted(config.best_metric.value()));
}

}  // namespace fedpress
