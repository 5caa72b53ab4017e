#include "server/transport/call.h"

namespace fedpress {

Status Call::admitted() const {
  RETURN_IF_ERROR(credential_.status());
  RETURN_IF_ERROR(admission_->CheckStillAdmitted(*credential_));
  return has_lost_job() ? Unavailable("the job is restarting") : Status();
}

Status Call::CheckMember() const {
  if (credential_->rights != Rights::kClient) return {};
  return api().config.eligibility.CheckMember(credential_->name, credential_->verified);
}

Status Call::JoinNamed(const std::string& name) {
  RETURN_IF_ERROR(credential_.status());
  if (job_ == nullptr) {
    ASSIGN_OR_RETURN(job_, admission_->host().jobs().Named(name));
  }
  return CheckMember();
}

// Any client may hear from another job that its own is gone.
Status Call::JoinByToken(std::string_view token) {
  RETURN_IF_ERROR(credential_.status());
  if (job_ == nullptr) {
    ASSIGN_OR_RETURN(job_, admission_->host().jobs().ForToken(token));
  }
  return TaskTokens::JobOf(token) == job_id() ? CheckMember() : Status();
}

v1::Receipt Call::ReceiptFor(Verdict verdict) const {
  v1::Receipt receipt;
  const auto turn_down = [&](v1::Receipt::Outcome outcome, RefusalReason reason, const char* why) {
    receipt.set_outcome(outcome);
    receipt.set_reason(why);
    api().telemetry.NoteRefusal({reason, "an update", credential_->name, why});
  };
  if (verdict == Verdict::kAccepted) {
    receipt.set_outcome(v1::Receipt::ACCEPTED);
  } else if (verdict == Verdict::kProvisional) {
    receipt.set_outcome(v1::Receipt::PROVISIONAL);
  } else if (verdict == Verdict::kDuplicate) {
    turn_down(v1::Receipt::DUPLICATE, RefusalReason::kDuplicate,
              "the round already has an update from this client");
  } else if (verdict == Verdict::kOutdated) {
    turn_down(v1::Receipt::OUTDATED, RefusalReason::kOutdated,
              "the job's codecs have changed since the task was fetched");
  } else if (verdict == Verdict::kLetGo) {
    turn_down(v1::Receipt::OUTDATED, RefusalReason::kTooLate,
              "the secure round has not filled within round_timeout, so the client is free for "
              "other jobs");
  } else {
    turn_down(v1::Receipt::TOO_LATE, RefusalReason::kTooLate, kTooLateReason);
  }
  return receipt;
}

}  // namespace fedpress
