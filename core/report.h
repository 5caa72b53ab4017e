// The checks on what clients say about themselves. The SDK makes them first, to save a round trip.

#ifndef FEDPRESS_CORE_REPORT_H_
#define FEDPRESS_CORE_REPORT_H_

#include <string_view>

#include "fedpress/report.h"
#include "fedpress/status.h"

namespace fedpress {

// What a client gives in place of a job's name, to take any job that it fits.
inline constexpr std::string_view kAnyJob = "*";

Status CheckClientName(std::string_view name);
Status CheckReport(const Report& report);

// A value may be any text, so it must be quoted wherever it is shown.
Status CheckAttributes(const std::map<std::string, std::string>& attributes);

}  // namespace fedpress

#endif  // FEDPRESS_CORE_REPORT_H_
