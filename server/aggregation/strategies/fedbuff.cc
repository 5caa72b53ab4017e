// Buffered asynchronous aggregation (Nguyen et al. 2022). Tasks outlive the round that they began
// in, and every clients_per_round updates make a version.

#include <cmath>

#include "server/aggregation/strategies/built_in.h"

namespace fedpress {
namespace {

class FedBuff final : public Strategy {
 public:
  explicit FedBuff(TomlReader& table)
      : rate_(table.Number("learning_rate", "(0, inf)").value_or(1)),
        exponent_(table.Number("staleness_exponent", "[0, 10]").value_or(0.5)) {}

  double Discount(uint32_t staleness) const override {
    return std::pow(1.0 + staleness, -exponent_);
  }

  void Step(std::span<double> change, State /*state*/) const override {
    for (double& value : change) value *= rate_;
  }

 private:
  double rate_;
  double exponent_;
};

}  // namespace

std::unique_ptr<Strategy> MakeFedBuff(TomlReader& table, JobConfig& job) {
  RoundRules& rules = job.round_rules;
  rules.max_staleness =
      static_cast<uint32_t>(table.Integer("max_staleness", 1, 10'000).value_or(50));
  rules.concurrency =
      table.Integer("concurrency", 1, INT32_MAX).value_or(5 * rules.clients_per_round);
  if (rules.extra_places > 0)
    table.Fail(
        "strategy",
        "fedbuff waits for no straggler, so selection.extra_clients has no use; set concurrency");
  if (rules.min_waiting > 0 || rules.wait)
    table.Fail("strategy", "fedbuff hands tasks out all the time, so selection cannot wait");
  if (job.evaluation.every > 0 && job.evaluation.rules) {
    table.Fail("strategy",
               "clients evaluate between rounds, and fedbuff's rounds overlap; drop "
               "evaluation.every to evaluate only the final model, or use evaluation.command");
  }
  return std::make_unique<FedBuff>(table);
}

}  // namespace fedpress
