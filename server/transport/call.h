// What the handlers of both doors share: who is calling, and how a call is refused.

#ifndef FEDPRESS_SERVER_TRANSPORT_CALL_H_
#define FEDPRESS_SERVER_TRANSPORT_CALL_H_

#include <string>
#include <string_view>

#include "core/errors.h"
#include "proto/protocol.h"
#include "server/transport/admission.h"

namespace fedpress {

// One call, whose caller is identified and checked against the limits when it is made.
class Call {
 public:
  // `what` names the call in the log, as in "an update".
  Call(Admission& admission, const Claim& claim, std::string_view what,
       std::initializer_list<Rights> rights = {Rights::kClient})
      : admission_(&admission),
        link_(claim.link),
        what_(what),
        credential_(admission.Admit(claim, rights)),
        who_(credential_.ok() ? credential_->name : claim.source) {}

  const Api& api() const { return admission_->api(); }
  TransferQueue& transfers() const { return admission_->transfers(); }
  const Link& link() const { return link_; }
  const std::string& who() const { return who_; }  // Its name, if it was let in.

  // Fails if the caller was not let in, or has been revoked since.
  Status admitted() const {
    return credential_.ok() ? admission_->CheckStillAdmitted(*credential_) : credential_.status();
  }

  // The caller, with its token and whatever else of a Caller's fields `request` has.
  template <typename Request>
  Result<Caller> CallerOf(const Request& request) const {
    RETURN_IF_ERROR(credential_.status());
    Caller caller{.name = credential_->name,
                  .certificate = credential_->fingerprint,
                  .is_relay = credential_->rights == Rights::kRelay,
                  .verified = credential_->verified};
    if constexpr (requires { request.token(); }) caller.token = request.token();
    if constexpr (requires { request.capabilities(); })
      caller.capabilities = request.capabilities();
    if constexpr (requires { request.held_version(); }) {
      caller.held_version = request.held_version();
      caller.held_manifest_id = request.held_manifest_id();
    }
    return caller;
  }

  // Logs the call's outcome, if that is a refusal. Call it once.
  void NoteOutcome(const Status& status) const {
    if (!status.ok() && status.code() != StatusCode::kUnavailable)
      admission_->NoteRefusal(what_, who_, status);
  }

  // The answer to an update. One that was turned down is also noted among the refusals.
  v1::Receipt ReceiptFor(Verdict verdict) const {
    v1::Receipt receipt;
    const auto turn_down = [&](v1::Receipt::Outcome outcome, RefusalReason reason,
                               const char* why) {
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
    } else {
      turn_down(v1::Receipt::TOO_LATE, RefusalReason::kTooLate, kTooLateReason);
    }
    return receipt;
  }

 private:
  Admission* admission_;
  Link link_;
  std::string_view what_;
  Result<Credential> credential_;
  std::string who_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSPORT_CALL_H_
