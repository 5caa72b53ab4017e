// Federated averaging, and FedProx (Li et al. 2020), which differs only in how clients train.

#include "server/aggregation/strategies/built_in.h"

namespace fedpress {

std::unique_ptr<Strategy> MakeFedAvg(TomlReader& /*table*/, JobConfig& /*job*/) {
  return std::make_unique<Strategy>();
}

std::unique_ptr<Strategy> MakeFedProx(TomlReader& table, JobConfig& job) {
  const double mu = table.Number("mu", "[0, inf)").value_or(0.01);
  if (job.task_config.At(1).Find("mu") != nullptr)
    table.Fail("mu", "job.config has a mu too; keep only this one");
  job.task_config.Change(1, {{{"mu", {mu}}}});
  return std::make_unique<Strategy>();
}

}  // namespace fedpress
