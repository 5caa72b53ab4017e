#ifndef FEDPRESS_SERVER_AUTH_TRUST_H_
#define FEDPRESS_SERVER_AUTH_TRUST_H_

#include <ctime>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "server/auth/certificates.h"
#include "server/auth/credential.h"
#include "server/auth/enrolment_authority.h"
#include "server/auth/tls_config.h"

namespace fedpress {

// What a TLS handshake needs.
struct TlsMaterial {
  Identity server;
  std::string authorities;
  bool is_enrolling = false;  // Then a device may come without a certificate, or with an old one.
};

// A certificate that the server depends on.
struct CertificateInForce {
  std::string role;  // "server", "authority", "enrolment authority" or "outside authority".
  std::string subject;
  std::time_t expires = 0;
};

// The [tls] table, and its files as they were at one moment. It knows nothing of revocations.
// Immutable.
class Trust {
 public:
  // A device's certificate, as an enrolment authority has signed it.
  struct Enrolled {
    Credential credential;
    Grant grant;
  };

  static Result<std::shared_ptr<const Trust>> Read(TlsConfig config);

  // The files of certificates that Read() looks at, and warnings about one that can be used but
  // will shut clients out.
  static std::set<Path> CertificateFiles(const TlsConfig& config);
  static std::vector<std::string> DoubtsAbout(const Path& path);

  const TlsConfig& config() const { return config_; }
  const TlsMaterial& material() const { return material_; }

  // Nothing if enrolment is off, and on a relay.
  const std::optional<EnrolmentAuthority>& enrolment_authority() const { return enrolment_; }

  // PEM text: tls.ca with the enrolment authority, and then each tls.client's.
  std::vector<std::string> Authorities() const;
  std::vector<CertificateInForce> Certificates() const;

  // As ParseCertificates(), but in half the time for an enrolled device, whose second is at hand.
  std::vector<Certificate> Parse(std::string_view chain) const;

  // Whose the chain is. Fails with kUnauthenticated.
  Result<Credential> Examine(const std::string& chain) const;

  // The same for a chain that is to be renewed, whose first certificate may have expired.
  Result<Enrolled> ExamineForRenewal(const std::vector<Certificate>& chain) const;

  // The fingerprints that stand for a certificate, if it is of an enrolment authority of this job,
  // whether the present or an earlier one.
  std::optional<std::vector<std::string>> ExamineAuthority(
      const std::vector<Certificate>& chain) const;

 private:
  explicit Trust(TlsConfig config) : config_(std::move(config)) {}

  Status ReadServer();
  Status ReadOwnAuthorities();
  Status ReadOutsideAuthorities();

  Result<Credential> ExamineOutside(const OutsideClient& rule, const X509& leaf) const;
  Result<Credential> ExamineOwn(const X509& leaf) const;
  Result<Enrolled> ExamineEnrolled(const std::vector<Certificate>& path) const;
  Rights ListedRights(const std::string& name) const;
  Status CheckIsFree(const std::string& name) const;

  TlsConfig config_;
  TlsMaterial material_;
  std::optional<EnrolmentAuthority> enrolment_;
  std::string own_pem_;
  CertificateStore own_;
  std::map<Path, std::string> outside_pem_;
  std::map<Path, CertificateStore> outside_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_AUTH_TRUST_H_
