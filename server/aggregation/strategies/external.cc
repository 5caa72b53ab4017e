// A user's own rule, which server/aggregation/external_rule.h runs.

#include "server/aggregation/strategies/built_in.h"

namespace fedpress {

std::unique_ptr<Strategy> MakeExternal(TomlReader& table, JobConfig& job) {
  job.aggregation.external = ReadCommand(table, job.folder);
  if (!job.aggregation.external)
    table.Fail("command", R"(required, as in command = ["python3", "rule.py"])");
  return std::make_unique<Strategy>();
}

}  // namespace fedpress
