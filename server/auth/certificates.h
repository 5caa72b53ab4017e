// The job's certificate authority: P-256 keys and X.509 certificates, as PEM text.

#ifndef FEDPRESS_SERVER_AUTH_CERTIFICATES_H_
#define FEDPRESS_SERVER_AUTH_CERTIFICATES_H_

#include <optional>
#include <string>
#include <vector>

#include "core/file.h"
#include "core/pem.h"

namespace fedpress {

struct Identity {
  // Fails, naming the file, unless both parse and belong together.
  static Result<Identity> Read(const Path& certificate, const Path& key);

  std::string certificate;
  std::string key;
};

// The certificates in a file, as plain PEM without whatever else it holds. Fails if there is none.
Result<std::string> ReadCertificates(const Path& path);

Result<Identity> MakeAuthority();

// The intermediate authority with which a server signs for devices. It has the name of `authority`
// and a key of its own. Such a self-issued certificate does not count towards the path length (RFC
// 5280, 4.2.1.9), so every copy of the root that clients and relays hold, with its limit of zero,
// vouches for those devices.
Result<Identity> MakeEnrolmentAuthority(const Identity& authority);

// Fails, with the cause, unless it is a PEM request that can be signed.
Status CheckRequest(const std::string& pem);

// A server's certificate cannot be used as a client's, nor the other way round.
Result<Identity> IssueServerIdentity(const Identity& authority,
                                     const std::vector<std::string>& hosts);

struct Enrolment {
  std::string name;
  bool admin = false;
  int days = 1825;

  // A PEM certificate request, of which only the key is used. The identity then has no key.
  std::optional<std::string> request;
  // If not empty, it is for a relay that clients dial by these, and so serves as well as connects.
  std::vector<std::string> relay_hosts;
};
Result<Identity> IssueClientIdentity(const Identity& authority, const Enrolment& enrolment);

// These read back what the functions above wrote into a certificate.
bool IsJobAuthority(const X509& certificate);
bool IsEnrolmentAuthority(X509& certificate);
std::time_t IssueTime(const X509& certificate);

// Anyone can turn an ECDSA signature (r, s) into (r, n - s), which is just as valid. This is the
// fingerprint of the certificate with that other signature, or "" if it has another kind.
std::string TwinFingerprint(const X509& certificate);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_AUTH_CERTIFICATES_H_
