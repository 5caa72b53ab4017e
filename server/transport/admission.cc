#include "server/transport/admission.h"

#include <algorithm>

#include <spdlog/logger.h>

#include "core/crypto.h"
#include "core/errors.h"
#include "core/report.h"
#include "core/text.h"
#include "server/auth/names.h"

namespace fedpress {
namespace {

constexpr size_t kLogLinesPerSecond = 20;

}  // namespace

Admission::Admission(const Api& api, Listener& listener, Authenticator* authenticator)
    : api_(api),
      listener_(listener),
      authenticator_(authenticator),
      requests_(api.config.limits.requests_per_second),
      strangers_(api.config.limits.requests_per_second),
      log_lines_(kLogLinesPerSecond),
      transfers_(listener, api.config.limits.transfer_bytes, api.config.limits.stall_timeout) {}

Result<Credential> Admission::Admit(const Claim& claim, std::initializer_list<Rights> rights) {
  ASSIGN_OR_RETURN(Credential credential, Identify(claim));
  if (std::ranges::count(rights, credential.rights) == 0) {
    if (*rights.begin() != Rights::kClient)
      return PermissionDenied("{} is no {} of this job", credential.name,
                              *rights.begin() == Rights::kAdmin ? "admin" : "relay");
    return PermissionDenied("{} credential cannot act as a client",
                            credential.rights == Rights::kAdmin ? "an admin's" : "a relay's");
  }
  if (credential.rights != Rights::kClient) return credential;
  Status within_limits;
  if (claim.needs_free_connection && listener_.IsOverLimit(claim.link)) {
    within_limits =
        Unavailable("the server has its limit of {} connections", listener_.max_connections());
  } else if (claim.counts_as_request &&
             !requests_.Allow(credential.name, std::chrono::steady_clock::now())) {
    within_limits = Unavailable("a client may make {} requests a second",
                                api_.config.limits.requests_per_second);
  }
  if (within_limits.ok()) return credential;
  NoteRefusal("a call", credential.name, within_limits);
  return within_limits;
}

Status Admission::AdmitStranger(const std::string& source) {
  if (strangers_.Allow(source, std::chrono::steady_clock::now())) return {};
  Status refusal = Unavailable("an address may sign in {} times a second",
                               api_.config.limits.requests_per_second);
  NoteRefusal("a sign-in", source, refusal);
  return refusal;
}

Result<Credential> Admission::Identify(const Claim& claim) const {
  const std::string& claimed = claim.name;
  if (authenticator_ == nullptr) {
    RETURN_IF_ERROR(CheckClientName(claimed));
    Credential credential{.name = claimed};
    if (HasName(api_.config.tls.relays, claimed)) credential.rights = Rights::kRelay;
    if (EqualInConstantTime(claim.admin_secret, api_.admin_secret))
      credential.rights = Rights::kAdmin;
    return credential;
  }
  ASSIGN_OR_RETURN(Credential credential, authenticator_->Identify(claim.chain));
  if (claimed.empty() || IsSameName(claimed, credential.name)) return credential;
  return PermissionDenied("the client calls itself {}, but its certificate is for {}",
                          Quoted(claimed), Quoted(credential.name));
}

Status Admission::CheckStillAdmitted(const Credential& credential) const {
  return authenticator_ != nullptr ? authenticator_->CheckStillValid(credential) : Status();
}

void Admission::NoteRefusal(std::string_view what, std::string_view who, const Status& why) {
  api_.telemetry.NoteRefusal({ReasonOf(why), std::string(what), std::string(who), why.message()});
  if (log_lines_.Allow("", std::chrono::steady_clock::now())) {
    api_.telemetry.log().warn("refused {} from {}: {}", what, who, why.message());
  }
}

}  // namespace fedpress
