// A round as an entry of the history. docs/reference/commands.md lists its fields.

#ifndef FEDPRESS_SERVER_TELEMETRY_ROUND_JSON_H_
#define FEDPRESS_SERVER_TELEMETRY_ROUND_JSON_H_

#include <nlohmann/json_fwd.hpp>

#include "server/telemetry/round_log.h"

namespace fedpress {

nlohmann::ordered_json JsonOf(const RoundSummary& round);

// Adds what is too large for a server to keep in memory for every round: the tasks' config, and
// each client's evaluation.
void AddDetails(const RoundRecord& record, nlohmann::ordered_json& entry);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TELEMETRY_ROUND_JSON_H_
