// Buffered asynchronous aggregation (Nguyen et al. 2022). Tasks outlive the round that they began
// in, and every clients_per_round updates make a version.

#include <cmath>

#include "server/aggregation/strategies/built_in.h"

namespace fedpress {
namespace {

class FedBuff final : public Strategy {
 public:
  FedBuff(TomlReader& table, StrategyTraits traits)
      : Strategy(std::move(traits)),
        rate_(table.Number("learning_rate", "(0, inf)").value_or(1)),
        exponent_(table.Number("staleness_exponent", "[0, 10]").value_or(0.5)) {}

  double Discount(uint32_t staleness) const override {
    return std::pow(1.0 + staleness, -exponent_);
  }

  void Step(const Piece& /*piece*/, std::span<double> change, State /*state*/) const override {
    for (double& value : change) value *= rate_;
  }

 private:
  double rate_;
  double exponent_;
};

}  // namespace

std::unique_ptr<Strategy> MakeFedBuff(TomlReader& table, const Path& /*folder*/) {
  const auto staleness = table.Integer("max_staleness", 1, 10'000).value_or(50);
  return std::make_unique<FedBuff>(
      table, StrategyTraits{.max_staleness = static_cast<uint32_t>(staleness),
                            .concurrency = table.Integer("concurrency", 1, INT32_MAX)});
}

}  // namespace fedpress
