// A user's own rule, which server/aggregation/external_rule.h runs.

#include "server/aggregation/strategies/built_in.h"

namespace fedpress {

std::unique_ptr<Strategy> MakeExternal(TomlReader& table, const Path& folder) {
  StrategyTraits traits{.needs_every_update = true, .command = ReadCommand(table, folder)};
  if (!traits.command) table.Fail("command", R"(required, as in command = ["python3", "rule.py"])");
  return std::make_unique<Strategy>(std::move(traits));
}

}  // namespace fedpress
