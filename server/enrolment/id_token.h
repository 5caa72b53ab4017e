#ifndef FEDPRESS_SERVER_ENROLMENT_ID_TOKEN_H_
#define FEDPRESS_SERVER_ENROLMENT_ID_TOKEN_H_

#include <ctime>
#include <memory>
#include <span>
#include <stop_token>
#include <string>

#include "server/auth/grant.h"
#include "server/enrolment/provider_keys.h"

namespace fedpress {

// Whom an ID token vouches for.
struct SignedInUser {
  std::string issuer;
  std::string subject;
  Grant::Attributes attributes;
};

// Checks a token as OpenID Connect Core 1.0 asks in 3.1.3.7, but for its nonce, which only the app
// knows. Fails with kUnauthenticated, or with kUnavailable while its provider's keys cannot be had.
Result<SignedInUser> VerifyIdToken(std::string_view token,
                                   std::span<const std::shared_ptr<ProviderKeys>> providers,
                                   std::time_t now, const std::stop_token& stop);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_ENROLMENT_ID_TOKEN_H_
