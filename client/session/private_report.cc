#include "client/session/private_report.h"

#include "client/session/open_task.h"
#include "client/session/private_update.h"
#include "core/report.h"
#include "privacy/report_sums.h"

namespace fedpress::internal {

bool WithholdsReport(const v1::Task& task, const ClientOptions& options) {
  return IsTraining(task) && (task.privacy().withholds_report() || InsistsOnNoise(options));
}

bool SumsReport(const v1::Task& task) {
  return IsTraining(task) ? task.has_summed_reports() && IsSecure(task.privacy())
                          : task.summed_reports().fewest_in_sum() > 0;
}

HiddenReport::HiddenReport(const v1::Task& task, v1::UploadHeader& header)
    : is_summed_(SumsReport(task)),
      hides_examples_(!IsTraining(task) || !task.summed_reports().needs_examples()) {
  if (!is_summed_) return;
  report_.examples = header.examples();
  if (hides_examples_) header.clear_examples();
  for (const auto& [name, value] : header.metrics()) {
    if (!IsSelfReport(name)) report_.metrics.emplace(name, value);
  }
  for (const auto& [name, value] : report_.metrics) header.mutable_metrics()->erase(name);
}

void HiddenReport::Offer(v1::SecureRequest& request) const {
  if (!is_summed_) return;
  v1::SecureRequest::OfferedReport& offered = *request.mutable_offered_report();
  for (const auto& [name, value] : report_.metrics) {
    if (IsSummable(value, report_.examples)) offered.add_metrics(name);
  }
}

std::vector<uint32_t> HiddenReport::Words(const schema::ReportLayoutT& layout) const {
  return ReportWords(report_, hides_examples_, layout.metrics);
}

}  // namespace fedpress::internal
