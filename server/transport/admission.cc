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

Admission::Admission(Host& host, AdminDesk* desk, Listener& listener, Authenticator* authenticator)
    : host_(host),
      desk_(desk),
      listener_(listener),
      authenticator_(authenticator),
      transfers_(listener, config().limits.transfer_bytes, config().limits.stall_timeout) {}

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
  const size_t rate = config().limits.requests_per_second;
  Status within_limits;
  if (claim.needs_free_connection && listener_.IsOverLimit(claim.link)) {
    within_limits =
        Unavailable("the server has its limit of {} connections", listener_.max_connections());
  } else if (claim.counts_as_request &&
             !requests_.Allow(credential.name, std::chrono::steady_clock::now(), rate)) {
    within_limits = Unavailable("a client may make {} requests a second", rate);
  }
  if (within_limits.ok()) return credential;
  NoteRefusal("a call", credential.name, within_limits);
  return within_limits;
}

Status Admission::AdmitStranger(const std::string& source) {
  const size_t rate = config().limits.requests_per_second;
  if (strangers_.Allow(source, std::chrono::steady_clock::now(), rate)) return {};
  Status refusal = Unavailable("an address may sign in {} times a second", rate);
  NoteRefusal("a sign-in", source, refusal);
  return refusal;
}

Result<Credential> Admission::Identify(const Claim& claim) const {
  const std::string& claimed = claim.name;
  if (authenticator_ == nullptr) {
    RETURN_IF_ERROR(CheckClientName(claimed));
    Credential credential{.name = claimed};
    if (HasName(config().tls.relays, claimed)) credential.rights = Rights::kRelay;
    if (!claim.admin_secret.empty() &&
        EqualInConstantTime(claim.admin_secret, host_.admin_secret()))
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

void Admission::NoteRefusal(std::string_view what, std::string_view who, const Status& why,
                            const HostedJob* job) {
  Telemetry& telemetry = job != nullptr ? job->api().telemetry : host_.telemetry();
  telemetry.NoteRefusal({ReasonOf(why), std::string(what), std::string(who), why.message()});
  if (log_lines_.Allow("", std::chrono::steady_clock::now(), kLogLinesPerSecond))
    telemetry.log().warn("refused {} from {}: {}", what, who, why.message());
}

}  // namespace fedpress
