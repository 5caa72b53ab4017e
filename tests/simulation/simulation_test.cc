#include <cstdlib>
#include <iostream>

#include "tests/simulation/history.h"
#include "tests/support/support.h"

namespace fedpress {
namespace {

uint64_t SettingOr(const char* name, uint64_t fallback) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoull(text) : fallback;
}

TEST(Simulation, NoHistoryLosesAnUpdateCountsOneTwiceOrLowersEpsilon) {
  const TempDir folder;
  if (const uint64_t seed = SettingOr("FEDPRESS_SEED", 0); seed != 0) {
    const HistoryReport report = RunHistory(seed, canonical(folder.path()));
    std::cout << report.steps;
    EXPECT_OK(report.outcome);
    return;
  }
  std::map<std::string, int> counts;
  int failures = 0;
  for (uint64_t seed = 1; seed <= SettingOr("FEDPRESS_HISTORIES", 40) && failures < 10; ++seed) {
    const HistoryReport report = RunHistory(seed, canonical(folder.path()));
    EXPECT_OK(report.outcome) << "FEDPRESS_SEED=" << seed << " repeats this history";
    failures += report.outcome.ok() ? 0 : 1;
    for (const auto& [event, count] : report.counts) counts[event] += count;
  }
  for (const char* event :
       {"direct update", "relayed update", "stale update", "evaluation", "private round", "pause",
        "rollback", "failed rollback", "failing disk", "kill", "power cut"}) {
    EXPECT_GT(counts[event], 0) << event;
    std::cout << event << ": " << counts[event] << "\n";
  }
}

TEST(Simulation, ASeedRepeatsItsHistory) {
  const TempDir folder;
  for (const uint64_t seed : {1, 2, 3}) {
    const HistoryReport first = RunHistory(seed, canonical(folder.path()));
    const HistoryReport second = RunHistory(seed, canonical(folder.path()));
    EXPECT_NE(first.last_version, 0);
    EXPECT_EQ(first.last_version, second.last_version);
    EXPECT_EQ(first.counts, second.counts);
  }
}

}  // namespace
}  // namespace fedpress
