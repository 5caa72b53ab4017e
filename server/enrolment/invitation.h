#ifndef FEDPRESS_SERVER_ENROLMENT_INVITATION_H_
#define FEDPRESS_SERVER_ENROLMENT_INVITATION_H_

#include <cstdint>
#include <ctime>
#include <string>
#include <string_view>

#include "server/auth/enrolment_authority.h"

namespace fedpress {

// The right to enrol. It is signed and says all its terms, so making one needs no running server.
struct Invitation {
  // The text for devices: the terms as JSON, a dot and their signature, both in base64url.
  Result<std::string> Seal(const EnrolmentAuthority& authority) const;

  std::string id;  // 16 hex digits.
  std::time_t expires = 0;
  uint64_t uses = 1;
  Grant::Attributes attributes;
};

struct SealedInvitation {
  // Passes over white space. Fails with kUnauthenticated unless `signer` has signed the terms;
  // whether to trust that one is for the caller to find out.
  static Result<SealedInvitation> Open(std::string text);

  Invitation terms;
  std::string signer;  // A PEM certificate.
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_ENROLMENT_INVITATION_H_
