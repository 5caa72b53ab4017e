// What the handlers of both doors share: who is calling, about which job, and how a call is
// refused.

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
        source_(claim.source),
        what_(what),
        credential_(admission.Admit(claim, rights)),
        who_(credential_.ok() ? credential_->name : claim.source) {}

  Admission& admission() const { return *admission_; }
  TransferQueue& transfers() const { return admission_->transfers(); }
  const Link& link() const { return link_; }
  const std::string& who() const { return who_; }  // Its name, if it was let in.

  AuditEntry AsAdmin() const { return {who_, credential_->fingerprint, source_}; }

  // Fails if the caller was not let in or has been revoked since, or if its job is closing.
  Status admitted() const;
  bool has_lost_job() const { return job_ != nullptr && job_->is_closing; }

  // Each ties the call to a job for the rest of its life, if the caller may join that job.
  Status JoinNamed(const std::string& name);
  Status JoinByToken(std::string_view token);

  const JobHandle& job() const { return job_; }  // Null until then.
  const Api& api() const { return job_->api(); }
  uint64_t job_id() const { return job_ != nullptr ? api().clients.job_id() : 0; }

  // Joins the job that `request` is about, and gives the caller as Describe does.
  template <typename Request>
  Result<Caller> CallerOf(const Request& request) {
    if constexpr (requires { request.token(); }) {
      RETURN_IF_ERROR(JoinByToken(request.token()));
    } else {
      RETURN_IF_ERROR(JoinNamed(request.job()));
    }
    return Describe(request);
  }

  // The caller, with its token and whatever else of a Caller's fields `request` has.
  template <typename Request>
  Result<Caller> Describe(const Request& request) const {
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
      admission_->NoteRefusal(what_, who_, status, job_.get());
  }

  // The answer to an update. One that was turned down is also noted among the refusals.
  v1::Receipt ReceiptFor(Verdict verdict) const;

 private:
  Status CheckMember() const;

  Admission* admission_;
  Link link_;
  std::string source_;
  std::string_view what_;
  Result<Credential> credential_;
  std::string who_;
  JobHandle job_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSPORT_CALL_H_
