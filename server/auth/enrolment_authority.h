#ifndef FEDPRESS_SERVER_AUTH_ENROLMENT_AUTHORITY_H_
#define FEDPRESS_SERVER_AUTH_ENROLMENT_AUTHORITY_H_

#include <chrono>
#include <string>

#include "server/auth/certificates.h"
#include "server/auth/grant.h"

namespace fedpress {

// The intermediate authority of MakeEnrolmentAuthority(), ready to sign. Thread-safe.
class EnrolmentAuthority {
 public:
  struct Issued {
    std::string chain;  // PEM text: the device's certificate, and then this authority's.
    std::time_t expires = 0;
  };

  // Fails, naming the file, unless one of `roots` has made it and the key belongs to it.
  static Result<EnrolmentAuthority> Read(const Path& certificate, const Path& key,
                                         const CertificateStore& roots);

  Result<Issued> Issue(const Grant& grant, const DeviceKey& key,
                       std::chrono::seconds lifetime) const;

  // Makes what IsSignatureOf() checks.
  Result<std::string> Sign(std::string_view message) const {
    return SignerWith(identity_.key)(message);
  }

  const std::string& pem() const { return identity_.certificate; }
  Certificate certificate() const {
    X509_up_ref(certificate_.get());
    return Certificate(certificate_.get());
  }

 private:
  Identity identity_;
  Certificate certificate_;
  Key key_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_AUTH_ENROLMENT_AUTHORITY_H_
