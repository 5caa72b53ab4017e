#include "server/modes/secure_evaluation_mode.h"

#include <algorithm>
#include <utility>

#include "core/errors.h"
#include "core/text.h"

namespace fedpress {

Status SecureEvaluationMode::Conduct(const KeepWaiting& keep_waiting) {
  const auto cohort = static_cast<uint32_t>(exchange_.cohort());
  if (FewestInSum(cohort) >= fewest_in_sum_) return exchange_.Conduct(keep_waiting);
  return FailedPrecondition(
      "{} cannot make sure of a sum of {}. If others have an SDK of version 0.1, set "
      "privacy.sum_reports = false",
      Counted(cohort, "client"), fewest_in_sum_);
}

Status SecureEvaluationMode::CollectReports(const ClosedRound& /*closed*/,
                                            const KeepWaiting& keep_waiting,
                                            Evaluation& evaluation) {
  ASSIGN_OR_RETURN(evaluation.participants, OpenReports());
  if (exchange_.cohort() == 0) return {};
  Status outcome = Conduct(keep_waiting);
  if (outcome.code() == StatusCode::kCancelled) return outcome;
  if (outcome.ok()) evaluation.summed = exchange_.attempt().report_sums();
  if (!evaluation.summed) {
    evaluation.warning += fmt::format("{}the secure sum of the reports has failed: {}",
                                      evaluation.warning.empty() ? "" : "; ",
                                      outcome.ok() ? "a client has spoilt it" : outcome.message());
    return {};
  }
  const std::vector<Participant> summed = exchange_.Exposed();
  evaluation.participants.insert(evaluation.participants.end(), summed.begin(), summed.end());
  std::ranges::sort(evaluation.participants, {}, &Participant::name);
  return {};
}

}  // namespace fedpress
