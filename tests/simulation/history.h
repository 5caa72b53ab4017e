#ifndef FEDPRESS_TESTS_SIMULATION_HISTORY_H_
#define FEDPRESS_TESTS_SIMULATION_HISTORY_H_

#include <cstdint>
#include <map>
#include <string>

#include "core/file.h"

namespace fedpress {

struct HistoryReport {
  Status outcome;     // The first promise that was broken.
  std::string steps;  // The job file, what happened, and the servers' log.
  uint64_t last_version = 0;
  std::map<std::string, int> counts;  // Of what happened, by kind.
};

// Draws a job from `seed` and runs it in `folder`, on one thread: for a while among failures, and
// then in peace, where it must finish.
HistoryReport RunHistory(uint64_t seed, const Path& folder);

}  // namespace fedpress

#endif  // FEDPRESS_TESTS_SIMULATION_HISTORY_H_
