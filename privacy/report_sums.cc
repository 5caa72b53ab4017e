#include "privacy/report_sums.h"

#include <algorithm>
#include <cmath>

#include "privacy/exact_sums.h"
#include "privacy/neighbourhood.h"

namespace fedpress {

bool IsSummable(double value, int64_t examples) {
  return examples > 0 && std::abs(value) * static_cast<double>(examples) < kLargestSecureSumValue;
}

std::vector<std::string> CommonMetrics(std::span<const std::vector<std::string>> offered) {
  const auto cohort = static_cast<uint32_t>(offered.size());
  const uint32_t enough = std::max(FewestInSum(cohort), cohort - FewestInSum(cohort) + 2);
  std::map<std::string_view, uint32_t> clients;
  for (const std::vector<std::string>& names : offered) {
    for (const std::string& name : names) ++clients[name];
  }
  std::vector<std::string> common;
  for (const auto& [name, count] : clients) {
    if (count >= enough) common.emplace_back(name);
  }
  return common;
}

size_t ReportWordCount(size_t metrics) { return kWordsOfSum * (1 + 2 * metrics); }

std::vector<uint32_t> ReportWords(const Report& report, bool hides_examples,
                                  std::span<const std::string> names) {
  const auto examples = static_cast<double>(report.examples);
  std::vector<uint32_t> words;
  AppendWords(hides_examples ? examples : 0, words);
  for (const std::string& name : names) {
    const auto found = report.metrics.find(name);
    const bool has_it = found != report.metrics.end() && IsSummable(found->second, report.examples);
    AppendWords(has_it ? found->second * examples : 0, words);
    AppendWords(has_it ? examples : 0, words);
  }
  return words;
}

std::optional<ReportSums> ReadReportSums(std::span<const uint32_t> words,
                                         std::span<const std::string> names) {
  const auto is_count = [](double value) {
    return value >= 0 && value < 0x1p60 && value == std::floor(value);
  };
  const double examples = TakeNumber(words);
  if (!is_count(examples)) return std::nullopt;
  ReportSums sums{static_cast<int64_t>(examples)};
  for (const std::string& name : names) {
    const ReportSums::Metric metric{TakeNumber(words), TakeNumber(words)};
    if (!is_count(metric.examples)) return std::nullopt;
    if (metric.examples > 0) sums.metrics.emplace(name, metric);
  }
  return sums;
}

}  // namespace fedpress
