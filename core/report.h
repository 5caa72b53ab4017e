// The checks on what clients say about themselves. The SDK makes them first, to save a round trip.

#ifndef FEDPRESS_CORE_REPORT_H_
#define FEDPRESS_CORE_REPORT_H_

#include <string_view>

#include "fedpress/report.h"
#include "fedpress/status.h"

namespace fedpress {

// What a client gives in place of a job's name, to take any job that it fits.
inline constexpr std::string_view kAnyJob = "*";

// By these metrics a site states the record-level privacy that it has spent. They are no part of
// any mean or sum.
inline constexpr const char* kEpsilonMetric = "fedpress.epsilon";
inline constexpr const char* kDeltaMetric = "fedpress.delta";
inline bool IsSelfReport(std::string_view metric) {
  return metric == kEpsilonMetric || metric == kDeltaMetric;
}

Status CheckClientName(std::string_view name);
Status CheckReport(const Report& report);

// A value may be any text, so it must be quoted wherever it is shown.
Status CheckAttributes(const std::map<std::string, std::string>& attributes);

}  // namespace fedpress

#endif  // FEDPRESS_CORE_REPORT_H_
