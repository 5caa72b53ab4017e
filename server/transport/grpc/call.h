// What all handlers share: who is calling, and how a call fails.

#ifndef FEDPRESS_SERVER_TRANSPORT_GRPC_CALL_H_
#define FEDPRESS_SERVER_TRANSPORT_GRPC_CALL_H_

#include <stop_token>
#include <string_view>

#include "core/errors.h"
#include "proto/wire.h"
#include "server/transport/grpc/admission.h"

namespace fedpress {

// One gRPC call, whose caller is identified and checked against the limits when it is made.
class Call {
 public:
  // `what` names the call in the log, as in "an update".
  Call(Admission& admission, grpc::CallbackServerContext& context, std::string_view what,
       std::initializer_list<Rights> rights = {Rights::kClient})
      : admission_(&admission),
        context_(&context),
        what_(what),
        credential_(admission.Admit(context, rights)) {}

  const Api& api() const { return admission_->api(); }
  TransferQueue& transfers() const { return admission_->transfers(); }
  Address peer() const { return Admission::PeerOf(*context_); }
  bool cancelled() const { return context_->IsCancelled(); }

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
                  .is_relay = credential_->rights == Rights::kRelay};
    if constexpr (requires { request.token(); }) caller.token = request.token();
    if constexpr (requires { request.capabilities(); })
      caller.capabilities = request.capabilities();
    if constexpr (requires { request.held_version(); })
      caller.held_version = request.held_version();
    return caller;
  }

  // Logs a refusal, and gives the status for the client, marked as the server's own. Call it once.
  grpc::Status End(const Status& status) const {
    if (!status.ok() && status.code() != StatusCode::kUnavailable) {
      admission_->NoteRefusal(what_, credential_.ok() ? credential_->name : peer().ToString(),
                              status);
    }
    grpc::Status outcome = ToGrpc(status);
    context_->AddTrailingMetadata(kStatusMetadataKey, std::to_string(outcome.error_code()));
    return outcome;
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
  grpc::CallbackServerContext* context_;
  std::string_view what_;
  Result<Credential> credential_;
};

// A unary call that is answered later, and tells the job if the client has left.
class LongPoll final : public grpc::ServerUnaryReactor {
 public:
  explicit LongPoll(Call call) : call_(std::move(call)) {}

  const Call& call() const { return call_; }
  std::stop_token abandoned() const { return abandoned_.get_token(); }
  void End(const Status& status) { Finish(call_.End(status.ok() ? call_.admitted() : status)); }

  void OnCancel() override { abandoned_.request_stop(); }
  void OnDone() override { delete this; }

 private:
  Call call_;
  std::stop_source abandoned_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSPORT_GRPC_CALL_H_
