// Federated averaging, and FedProx (Li et al. 2020), which differs only in how clients train.

#include "server/aggregation/strategies/built_in.h"

namespace fedpress {

std::unique_ptr<Strategy> MakeFedAvg(TomlReader& /*table*/, const Path& /*folder*/) {
  return std::make_unique<Strategy>();
}

std::unique_ptr<Strategy> MakeFedProx(TomlReader& table, const Path& /*folder*/) {
  const double mu = table.Number("mu", "[0, inf)").value_or(0.01);
  return std::make_unique<Strategy>(StrategyTraits{.task_config = {{{"mu", {mu}}}}});
}

}  // namespace fedpress
