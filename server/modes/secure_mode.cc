#include "server/modes/secure_mode.h"

#include <utility>

#include <spdlog/logger.h>

#include "core/errors.h"
#include "privacy/exact_sums.h"
#include "server/config/simulation.h"

namespace fedpress {

Status SecureMode::Recover() {
  // A led client runs only when it is drawn, so none would answer an earlier run's attempt.
  const Simulation* simulation = config_.hooks.simulation.get();
  may_resume_ = simulation == nullptr || simulation->kind != Simulation::Kind::kLed;
  return PlainMode::Recover();
}

Status SecureMode::Configure(Scheduler::Opening& opening) {
  ASSIGN_OR_RETURN(has_resumed_, may_resume_ ? exchange_.Resume() : false);
  opening.is_closed = has_resumed_;
  return {};
}

// The scheduler has its new round by now, so the last attempt's clients learn whether theirs goes
// on.
void SecureMode::OnOpened() {
  PlainMode::OnOpened();
  sum_.reset();
  may_resume_ = false;
  if (!std::exchange(has_resumed_, false)) exchange_.Reset();
}

Result<UploadTarget> SecureMode::Receive(const OpenRound& round, uint64_t version,
                                         Participant& from) {
  MaskedPart masked = from.masked.value_or(MaskedPart());
  RETURN_IF_ERROR(PlainMode::Receive(round, version, from).status());
  std::shared_ptr<const Manifest> manifest = exchange_.MaskedManifest(version);
  if (manifest == nullptr) {
    if (version == round.version) return FailedPrecondition("the job takes only masked updates");
    return UploadTarget();  // Its round is over, so it gets only a verdict.
  }
  const size_t tallies = Tallies::kCodes + SumWordCount(store_.job().tensors);
  if (masked.tallies.size() != tallies)
    return InvalidArgument("expected {} masked tallies", tallies);
  from.masked = std::move(masked);
  return UploadTarget{&exchange_.masked_scheduler(), std::move(manifest)};
}

Result<std::optional<PreparedCommit>> SecureMode::Close(ClosedRound& closed,
                                                        const KeepWaiting& keep_waiting) {
  if (!sum_) {
    Result<SecureSum> sum = exchange_.Conduct(keep_waiting);
    if (sum.status().code() == StatusCode::kCancelled) return sum.status();
    if (!sum.ok()) return GiveUp(sum.status());
    sum_ = *std::move(sum);
    closed.closed_at = clock_.Now();
  }
  Result<PreparedCommit> next = Combine(sum_->updates, sum_->attempt, closed, keep_waiting);
  if (next.status().code() == StatusCode::kDataLoss) return GiveUp(next.status());
  RETURN_IF_ERROR(next.status());
  return *std::move(next);
}

std::nullopt_t SecureMode::GiveUp(const Status& why) {
  telemetry_.log().warn(
      "a secure attempt at round {} has failed, and the round starts again with fresh keys: {}",
      store_.head().record.round + 1, why.message());
  telemetry_.instruments().CountFailedAttempt();
  return std::nullopt;
}

}  // namespace fedpress
