#ifndef FEDPRESS_SERVER_AUTH_CERTIFICATE_PROFILE_H_
#define FEDPRESS_SERVER_AUTH_CERTIFICATE_PROFILE_H_

#include <chrono>
#include <string>
#include <utility>
#include <vector>

#include "core/pem.h"

namespace fedpress {

inline constexpr std::chrono::seconds kBackdating =
    std::chrono::days(1);  // Clocks are often wrong.

// What a certificate says, beside its key and its issuer.
struct CertificateProfile {
  // `purpose` is as in "clientAuth".
  static CertificateProfile ForLeaf(std::string common_name, std::string purpose,
                                    std::chrono::seconds lifetime);

  std::string common_name;        // If empty, the certificate has its issuer's name.
  std::chrono::seconds lifetime;  // It ends sooner if its issuer does.
  std::vector<std::pair<int, std::string>> extensions;  // By NID, in OpenSSL's notation.
  const char* unit = nullptr;
};

// Completes `subject`, which has only its public key, and signs it. It may be its own issuer.
Status SignCertificate(X509& subject, const CertificateProfile& profile, X509& issuer,
                       EVP_PKEY& issuer_key);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_AUTH_CERTIFICATE_PROFILE_H_
