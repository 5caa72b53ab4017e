// Examples and metrics under secure aggregation. They travel as the last of a client's tallies, as
// F64 values of privacy/exact_sums.h: the examples, and then the two numbers of each metric.

#ifndef FEDPRESS_PRIVACY_REPORT_SUMS_H_
#define FEDPRESS_PRIVACY_REPORT_SUMS_H_

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "fedpress/report.h"

namespace fedpress {

// The reports of a secure round's clients, added up.
struct ReportSums {
  struct Metric {
    double weighted = 0;  // Each value times its client's examples.
    double examples = 0;  // Of the clients that have reported it.
  };

  int64_t examples = 0;  // Without those that clients have stated openly, as their weights.
  std::map<std::string, Metric> metrics;
};

// Whether the metric fits a sum, and has any weight in it.
bool IsSummable(double value, int64_t examples);

// Of the names that each client of a cohort has offered, those that enough have: two thirds, and so
// many that two are left whoever drops out. A sum of fewer would hide too little.
std::vector<std::string> CommonMetrics(std::span<const std::vector<std::string>> offered);

size_t ReportWordCount(size_t metrics);

// A client's part of the sums of the metrics `names`, and of the examples if it `hides` those.
std::vector<uint32_t> ReportWords(const Report& report, bool hides_examples,
                                  std::span<const std::string> names);

// Nothing if the totals cannot be those of honest clients.
std::optional<ReportSums> ReadReportSums(std::span<const uint32_t> words,
                                         std::span<const std::string> names);

}  // namespace fedpress

#endif  // FEDPRESS_PRIVACY_REPORT_SUMS_H_
