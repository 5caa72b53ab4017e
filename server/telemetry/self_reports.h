// The record-level privacy that sites say they have spent. The server cannot check it.

#ifndef FEDPRESS_SERVER_TELEMETRY_SELF_REPORTS_H_
#define FEDPRESS_SERVER_TELEMETRY_SELF_REPORTS_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "server/storage/snapshot.h"

namespace fedpress {

struct SelfReport {
  static std::optional<SelfReport> Of(const Participant& site);

  double epsilon = 0;
  double delta = 0;
};

// The largest in the round.
std::optional<double> SelfReportedEpsilon(const RoundRecord& record);

struct SelfReports {
  // From every round that has run, also those that rollbacks have replaced.
  static Result<SelfReports> Read(const Snapshot& snapshot);

  // "epsilon 7.9 at most, at delta 1e-05, for each record of 10 sites". There must be one.
  std::string Describe() const;

  std::map<std::string, SelfReport> by_site;  // Each one's last.
  uint64_t updates_without = 0;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TELEMETRY_SELF_REPORTS_H_
