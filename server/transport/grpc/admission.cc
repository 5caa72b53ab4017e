#include "server/transport/grpc/admission.h"

#include <algorithm>

#include <grpc/grpc_security_constants.h>
#include <spdlog/logger.h>

#include "core/crypto.h"
#include "core/errors.h"
#include "core/report.h"
#include "core/text.h"
#include "proto/wire.h"
#include "server/auth/names.h"

namespace fedpress {
namespace {

constexpr size_t kLogLinesPerSecond = 20;

std::string MetadataOf(const grpc::CallbackServerContext& context, const char* key) {
  const auto found = context.client_metadata().find(key);
  if (found == context.client_metadata().end()) return "";
  return {found->second.begin(), found->second.end()};
}

std::string ChainOf(const grpc::CallbackServerContext& context) {
  const auto peer = context.auth_context();
  std::string chain;
  for (const char* property :
       {GRPC_X509_PEM_CERT_PROPERTY_NAME, GRPC_X509_PEM_CERT_CHAIN_PROPERTY_NAME}) {
    for (const grpc::string_ref& pem : peer->FindPropertyValues(property))
      chain.append(pem.data(), pem.size());
  }
  return chain;
}

}  // namespace

Admission::Admission(const Api& api, Listener& listener, Authenticator* authenticator)
    : api_(api),
      listener_(listener),
      authenticator_(authenticator),
      requests_(api.config.limits.requests_per_second),
      log_lines_(kLogLinesPerSecond),
      transfers_(listener, api.config.limits.transfer_bytes, api.config.limits.stall_timeout) {}

// gRPC writes "ipv4:127.0.0.1:5000" or "ipv6:%5B::1%5D:5000", and a zone after a further "%".
Address Admission::PeerOf(const grpc::CallbackServerContext& context) {
  const std::string uri = context.peer();
  const size_t colon = uri.rfind(':');
  const size_t start = uri.find(':') + (uri.starts_with("ipv6:%5B") ? 4 : 1);
  return {uri.substr(start, std::min(colon, uri.find('%', start)) - start),
          static_cast<uint16_t>(std::strtoul(uri.c_str() + colon + 1, nullptr, 10))};
}

Result<Credential> Admission::Admit(const grpc::CallbackServerContext& context,
                                    std::initializer_list<Rights> rights) {
  ASSIGN_OR_RETURN(Credential credential, Identify(context));
  if (std::ranges::count(rights, credential.rights) == 0) {
    if (*rights.begin() != Rights::kClient)
      return PermissionDenied("{} is no {} of this job", credential.name,
                              *rights.begin() == Rights::kAdmin ? "admin" : "relay");
    return PermissionDenied("{} credential cannot act as a client",
                            credential.rights == Rights::kAdmin ? "an admin's" : "a relay's");
  }
  if (credential.rights != Rights::kClient) return credential;
  Status within_limits;
  if (listener_.IsOverLimit(PeerOf(context))) {
    within_limits =
        Unavailable("the server has its limit of {} connections", listener_.max_connections());
  } else if (!requests_.Allow(credential.name, std::chrono::steady_clock::now())) {
    within_limits = Unavailable("a client may make {} requests a second",
                                api_.config.limits.requests_per_second);
  }
  if (within_limits.ok()) return credential;
  NoteRefusal("a call", credential.name, within_limits);
  return within_limits;
}

Result<Credential> Admission::Identify(const grpc::CallbackServerContext& context) const {
  const std::string claimed = MetadataOf(context, kNameMetadataKey);
  if (authenticator_ == nullptr) {
    RETURN_IF_ERROR(CheckClientName(claimed));
    Credential credential{.name = claimed};
    if (HasName(api_.config.tls.relays, claimed)) credential.rights = Rights::kRelay;
    if (EqualInConstantTime(MetadataOf(context, kAdminMetadataKey), api_.admin_secret))
      credential.rights = Rights::kAdmin;
    return credential;
  }
  ASSIGN_OR_RETURN(Credential credential, authenticator_->Identify(ChainOf(context)));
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
