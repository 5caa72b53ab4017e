#include "server/telemetry/self_reports.h"

#include <algorithm>

#include "core/errors.h"
#include "core/report.h"
#include "core/text.h"
#include "server/accounting/accountant.h"

namespace fedpress {

std::optional<SelfReport> SelfReport::Of(const Participant& site) {
  const Metrics& metrics = site.report.metrics;
  if (!metrics.contains(kEpsilonMetric) || !metrics.contains(kDeltaMetric)) return std::nullopt;
  const SelfReport report{metrics.at(kEpsilonMetric), metrics.at(kDeltaMetric)};
  const bool is_sound = report.epsilon >= 0 && report.delta >= 0 && report.delta < 1;
  return is_sound ? std::optional(report) : std::nullopt;
}

std::optional<double> SelfReportedEpsilon(const RoundRecord& record) {
  std::optional<double> largest;
  for (const Participant& site : record.participants) {
    if (const auto report = SelfReport::Of(site))
      largest = std::max(report->epsilon, largest.value_or(0));
  }
  return largest;
}

// A ledger only grows, so a site's largest is its last. If it has lost its ledger, the largest is
// also nearer to the truth.
Result<SelfReports> SelfReports::Read(const Snapshot& snapshot) {
  SelfReports reports;
  const auto note = [&](uint32_t /*place*/, const RoundRecord& record) {
    for (const Participant& site : record.participants) {
      const std::optional<SelfReport> report = SelfReport::Of(site);
      reports.updates_without += report ? 0 : 1;
      if (report && report->epsilon >= reports.by_site[site.name].epsilon)
        reports.by_site[site.name] = *report;
    }
  };
  RETURN_IF_ERROR(snapshot.WalkEveryRound(note).status());
  return reports;
}

std::string SelfReports::Describe() const {
  SelfReport worst;
  for (const auto& [site, report] : by_site)
    worst = {std::max(worst.epsilon, report.epsilon), std::max(worst.delta, report.delta)};
  std::string text =
      fmt::format("epsilon {} at most, at delta {}, for each record of {}",
                  RoundedUp(worst.epsilon), worst.delta, Counted(by_site.size(), "site"));
  if (updates_without > 0)
    text += fmt::format("; no figure came with {}", Counted(updates_without, "update"));
  return text;
}

}  // namespace fedpress
