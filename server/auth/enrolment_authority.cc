#include "server/auth/enrolment_authority.h"

#include <utility>
#include <vector>

#include "core/crypto.h"
#include "core/errors.h"
#include "server/auth/certificate_profile.h"

namespace fedpress {

Result<EnrolmentAuthority> EnrolmentAuthority::Read(const Path& certificate, const Path& key,
                                                    const CertificateStore& roots) {
  EnrolmentAuthority authority;
  ASSIGN_OR_RETURN(authority.identity_, Identity::Read(certificate, key));
  std::vector<Certificate> chain = ParseCertificates(authority.identity_.certificate);
  RETURN_IF_ERROR(CheckPeriod(*chain[0], "the enrolment authority's"));
  if (!IsEnrolmentAuthority(*chain[0]) || !IsSignedBy(roots, chain)) {
    return InvalidArgument(
        "{} is no enrolment authority of tls.ca; `fedpress renew --enrolment` makes one",
        certificate.string());
  }
  authority.certificate_ = std::move(chain[0]);
  authority.identity_.certificate = ToPem(*authority.certificate_);
  authority.key_ = ParseKey(authority.identity_.key);
  return authority;
}

Result<EnrolmentAuthority::Issued> EnrolmentAuthority::Issue(const Grant& grant,
                                                             const DeviceKey& key,
                                                             std::chrono::seconds lifetime) const {
  auto profile = CertificateProfile::ForLeaf(grant.name, "clientAuth", lifetime);
  profile.extensions.emplace_back(NID_subject_alt_name, grant.AsAlternativeNames());
  const Certificate issued(X509_new());
  ExpectOfCrypto(issued != nullptr);
  key.PutInto(*issued);
  RETURN_IF_ERROR(SignCertificate(*issued, profile, *certificate_, *key_));
  return Issued{ToPem(*issued) + pem(), SecondsOf(X509_get0_notAfter(issued.get()))};
}

}  // namespace fedpress
