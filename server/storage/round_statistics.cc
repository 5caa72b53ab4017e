// The totals and means of what a round's clients have reported.

#include <algorithm>
#include <map>

#include "core/report.h"
#include "server/storage/records.h"

namespace fedpress {

Metrics Evaluation::AllMetrics() const {
  Metrics all = server_metrics;
  all.merge(MeanMetrics(participants, summed));
  return all;
}

int64_t TotalExamples(const std::vector<Participant>& participants,
                      const std::optional<ReportSums>& summed) {
  int64_t total = summed ? std::clamp<int64_t>(summed->examples, 0, INT64_MAX / 2) : 0;
  for (const Participant& participant : participants) total += participant.report.examples;
  return total;
}

std::optional<double> MeanSentShare(const std::vector<Participant>& participants) {
  double total = 0;
  double count = 0;
  for (const Participant& participant : participants) {
    total += participant.sent_share.value_or(0);
    count += participant.sent_share ? 1 : 0;
  }
  return count > 0 ? std::optional(total / count) : std::nullopt;
}

Metrics MeanMetrics(const std::vector<Participant>& participants,
                    const std::optional<ReportSums>& summed) {
  struct Sum {
    long double weighted = 0;  // Wide enough that no finite metric overflows it.
    long double weight = 0;
  };
  std::map<std::string, Sum> sums;
  if (summed) {
    for (const auto& [name, sum] : summed->metrics) sums[name] = {sum.weighted, sum.examples};
  }
  for (const Participant& participant : participants) {
    const auto weight = static_cast<long double>(participant.report.examples);
    if (weight == 0) continue;
    for (const auto& [name, value] : participant.report.metrics) {
      if (IsSelfReport(name)) continue;
      sums[name].weighted += weight * value;
      sums[name].weight += weight;
    }
  }
  std::map<std::string, double> means;
  for (const auto& [name, sum] : sums) means[name] = static_cast<double>(sum.weighted / sum.weight);
  return means;
}

}  // namespace fedpress
