#include "server/config/selection_config.h"

#include <chrono>

#include "core/toml_reader.h"
#include "server/config/common_values.h"

namespace fedpress {

void ReadSelection(TomlReader& table, JobConfig& job) {
  RoundRules& rules = job.round_rules;
  rules.extra_places = table.Integer("extra_clients", 0, kMaxCount).value_or(0);
  rules.min_waiting = table.Integer("min_waiting", 1, kMaxCount).value_or(0);
  rules.wait = table.Duration("wait");
  rules.max_waiting = table.Integer("max_waiting", 0, kMaxCount).value_or(rules.max_waiting);
  rules.min_gap = table.Duration("min_gap").value_or(rules.min_gap);
  rules.max_absence = table.Duration("max_absence").value_or(rules.max_absence);
  // The protocol counts an absence in 32 bits of milliseconds.
  if (rules.max_absence < std::chrono::seconds(1) || rules.max_absence > std::chrono::days(49))
    table.Fail("max_absence", "must be from 1 second to 49 days");
  job.participation.max_rounds = table.Integer("max_rounds", 1, kMaxCount);
  job.participation.min_separation =
      static_cast<uint32_t>(table.Integer("min_separation", 1, kMaxCount).value_or(1));
  job.eligibility = Eligibility::Read(table);
}

}  // namespace fedpress
