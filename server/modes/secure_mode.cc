#include "server/modes/secure_mode.h"

#include <utility>

#include <spdlog/logger.h>

#include "core/errors.h"
#include "server/config/privacy_account.h"

namespace fedpress {

Status SecureMode::Recover() {
  exchange_.Recover();
  return PlainMode::Recover();
}

Status SecureMode::Configure(Scheduler::Opening& opening) { return exchange_.Configure(opening); }

void SecureMode::OnOpened() {
  PlainMode::OnOpened();
  exchange_.OnOpened();
}

// An evaluation's masked reports come here too, since their tokens name only the attempt.
Result<UploadTarget> SecureMode::Receive(const OpenRound& round, uint64_t version,
                                         Participant& from) {
  MaskedPart masked = from.masked.value_or(MaskedPart());
  RETURN_IF_ERROR(PlainMode::Receive(round, version, from).status());
  const std::optional<SecureExchange::MaskedTarget> target = exchange_.TargetOf(version);
  if (!target) {
    if (version == round.version) return FailedPrecondition("the job takes only masked updates");
    return UploadTarget();  // Its round is over, so it gets only a verdict.
  }
  if (masked.tallies.size() != target->tallies)
    return InvalidArgument("expected {} masked tallies", target->tallies);
  from.masked = std::move(masked);
  return target->upload;
}

Result<std::optional<PreparedCommit>> SecureMode::Close(ClosedRound& closed,
                                                        const KeepWaiting& keep_waiting) {
  const Status outcome = exchange_.Conduct(keep_waiting);
  if (outcome.code() == StatusCode::kCancelled) return outcome;
  closed.closed_at = clock_.Now();
  if (!outcome.ok()) return GiveUp(outcome, closed);
  // A disk that fails for the moment is no ground to give up a sum that has been unmasked.
  const Result<std::vector<SpooledUpdate>> updates = exchange_.SurvivorsUpdates();
  Result<PreparedCommit> next = updates.ok()
                                    ? Combine(*updates, &exchange_.attempt(), closed, keep_waiting)
                                    : updates.status();
  if (next.status().code() == StatusCode::kDataLoss) return GiveUp(next.status(), closed);
  RETURN_IF_ERROR(next.status());
  WarnOfOpenReports(next->commit.record);
  return *std::move(next);
}

// Late answers could still unmask the sum. Where the account holds against the server, the attempt
// therefore becomes a round of its own, and its clients are charged for it.
Result<std::optional<PreparedCommit>> SecureMode::GiveUp(const Status& why,
                                                         const ClosedRound& closed) {
  telemetry_.instruments().CountFailedAttempt();
  if (std::vector<Participant> exposed = exchange_.Exposed();
      !exposed.empty() && ChargesForUnmasking(config_.privacy)) {
    ASSIGN_OR_RETURN(PreparedCommit failed,
                     Fail(std::move(exposed), "unmasking has failed: " + why.message(), closed));
    return failed;
  }
  telemetry_.log().warn(
      "a secure attempt at round {} has failed, and the round starts again with fresh keys: {}",
      store_.head().record.round + 1, why.message());
  return std::nullopt;
}

void SecureMode::WarnOfOpenReports(const RoundRecord& record) {
  if (record.summed || !config_.privacy.sums_reports || std::exchange(has_warned_, true)) return;
  telemetry_.log().warn(
      "round {} has no sum of reports, which takes a cohort without an SDK of version 0.1. Such a "
      "round has only the metrics that those clients send openly; privacy.sum_reports = false has "
      "all send theirs",
      record.round);
}

}  // namespace fedpress
