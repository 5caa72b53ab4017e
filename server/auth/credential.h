#ifndef FEDPRESS_SERVER_AUTH_CREDENTIAL_H_
#define FEDPRESS_SERVER_AUTH_CREDENTIAL_H_

#include <cstdint>
#include <ctime>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace fedpress {

enum class Rights : uint8_t { kClient, kAdmin, kRelay };

// Who a caller is.
struct Credential {
  std::string name;
  std::string fingerprint;  // Empty without TLS.
  Rights rights = Rights::kClient;
  // Known only if the job's own authority signed it, and not an intermediate one.
  std::optional<std::time_t> issued;
  std::time_t expires = 0;
  std::string twin_fingerprint;                 // See TwinFingerprint().
  std::map<std::string, std::string> verified;  // Attributes that it was granted at enrolment.
  // If it has enrolled: fingerprints that stand for its authority and its invitation. Revoking one
  // of them revokes it.
  std::vector<std::string> origins;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_AUTH_CREDENTIAL_H_
