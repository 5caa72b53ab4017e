// What a client does with certificates and keys, whichever library is behind it: OpenSSL, or in the
// edge library Mbed TLS, which has no Edwards keys.

#ifndef FEDPRESS_CORE_CERTIFICATE_H_
#define FEDPRESS_CORE_CERTIFICATE_H_

#include <ctime>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "fedpress/status.h"

namespace fedpress {

inline constexpr size_t kMaxPemBytes = 1'000'000;

// What a job's own authority writes as OU into an admin's certificate, and into a relay's.
inline constexpr const char* kAdminUnit = "fedpress admin";
inline constexpr const char* kRelayUnit = "fedpress relay";

// Certificates in order: a leaf and its intermediate ones, or a bundle of authorities. Immutable.
class CertificateChain {
 public:
  CertificateChain() = default;

  // It passes over whatever else the text holds, such as a key.
  static CertificateChain FromPem(std::string_view pem);
  // Nothing unless the bytes are certificates, one after the other.
  static std::optional<CertificateChain> FromDer(std::string_view bytes);

  bool empty() const { return parsed_ == nullptr; }
  std::vector<std::string> Der() const;

  // These are about the first certificate, and need one.

  std::string Subject() const;  // For messages, quotes included.
  bool HasUnit(const char* unit) const;
  std::time_t Expires() const;  // The edge library does not have this.

  // ECDSA in DER or RSA PKCS #1 v1.5, both over SHA-256, or EdDSA.
  bool HasSigned(std::string_view message, std::string_view signature) const;

  // Whether it is a TLS client's, or a TLS server's, and valid now, under one of these.
  bool IsClientOf(const CertificateChain& authorities) const { return IsUnder(authorities, false); }
  bool IsServerOf(const CertificateChain& authorities) const { return IsUnder(authorities, true); }

 private:
  bool IsUnder(const CertificateChain& authorities, bool as_server) const;

  struct Parsed;
  std::shared_ptr<Parsed> parsed_;
};

// The certificates in `pem`, without whatever else it holds, such as a key.
std::string PlainPem(std::string_view pem);

// One block of PEM text, with a label such as "CERTIFICATE".
std::string PemBlock(std::string_view label, std::string_view der);

// A new P-256 key, as PEM text.
std::string MakeKey();

// The public half of a PEM key, as a SubjectPublicKeyInfo in DER. Nothing if it cannot be read.
std::optional<std::string> PublicKeyOf(const std::string& key);

// Makes what HasSigned checks. `key` is PEM text.
using Signer = std::function<Result<std::string>(std::string_view message)>;
Signer SignerWith(std::string key);

// gRPC would find a bad certificate or key only when it connects, and would not say which.
struct NamedPem {
  std::string_view text;
  std::string_view name;  // For messages.
};

// For text that could not be read as PEM: what it is instead, or how it was mangled. `label`
// is how its BEGIN line should end, such as "PRIVATE KEY". It shows nothing of the text.
std::string WhyNotPem(std::string_view text, std::string_view label);

// Fails, with the cause, unless it holds a certificate.
Status CheckCertificate(NamedPem certificate);

// The same for the authorities that an HTTP client is to trust. That may be the app's, and know
// more kinds of certificate than this library does.
Status CheckServerAuthorities(NamedPem authorities);

// Fails unless both parse and belong together.
Status CheckKeyPair(NamedPem certificate, NamedPem key);

}  // namespace fedpress

#endif  // FEDPRESS_CORE_CERTIFICATE_H_
