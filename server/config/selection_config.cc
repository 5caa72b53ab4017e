#include "server/config/selection_config.h"

#include "core/toml_reader.h"

namespace fedpress {

void ReadSelection(TomlReader& table, JobConfig& job) {
  constexpr int64_t kMostClients = 1'000'000'000;
  RoundRules& rules = job.round_rules;
  rules.extra_places = table.Integer("extra_clients", 0, kMostClients).value_or(0);
  rules.min_waiting = table.Integer("min_waiting", 1, kMostClients).value_or(0);
  rules.wait = table.Duration("wait");
  job.eligibility = Eligibility::Read(table);
}

}  // namespace fedpress
