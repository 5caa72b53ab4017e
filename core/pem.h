// Certificates and keys as OpenSSL's objects, for the server and the gRPC transport.

#ifndef FEDPRESS_CORE_PEM_H_
#define FEDPRESS_CORE_PEM_H_

#include <algorithm>
#include <cstdint>
#include <ctime>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <openssl/err.h>
#include <openssl/x509.h>

#include "core/certificate.h"

namespace fedpress {

template <auto kFree>
struct OpenSslDeleter {
  void operator()(auto* object) const { kFree(object); }
};
using Bio = std::unique_ptr<BIO, OpenSslDeleter<BIO_free>>;
using Key = std::unique_ptr<EVP_PKEY, OpenSslDeleter<EVP_PKEY_free>>;
using Certificate = std::unique_ptr<X509, OpenSslDeleter<X509_free>>;

using CertificateRequest = std::unique_ptr<X509_REQ, OpenSslDeleter<X509_REQ_free>>;
using CertificateStore = std::unique_ptr<X509_STORE, OpenSslDeleter<X509_STORE_free>>;

// Leaves this thread's queue of OpenSSL errors as it was, since an app may use OpenSSL too.
struct ErrorQueueGuard {
  ErrorQueueGuard() { ERR_set_mark(); }
  ~ErrorQueueGuard() { ERR_pop_to_mark(); }
};

// What has been written to a BIO in memory.
std::string TextOf(const Bio& memory);

// The DER that one of OpenSSL's i2d functions makes of an object. Empty if that fails.
template <typename Object>
std::string ToDer(int (*encode)(const Object*, uint8_t**), const Object* object) {
  uint8_t* der = nullptr;
  const int size = encode(object, &der);
  std::string bytes(der, der + std::max(size, 0));
  OPENSSL_free(der);
  return bytes;
}

// Null for anything else, and for a key that has a passphrase.
Certificate ParseCertificate(std::string_view pem);
CertificateRequest ParseCertificateRequest(std::string_view pem);
Key ParseKey(std::string_view pem);

// All of a chain or a bundle, in order.
std::vector<Certificate> ParseCertificates(std::string_view pem);
CertificateStore StoreOf(std::string_view bundle);

std::string ToPem(const X509& certificate);

// For messages, as in "CN=site-a,O=Example", quotes included.
std::string NameText(const X509_NAME* name);

// The DNS names and IP addresses for which a server's certificate is valid.
std::vector<std::string> HostsOf(const X509& certificate);

std::time_t SecondsOf(const ASN1_TIME* time);

// Fails with kUnauthenticated, giving the date, outside the certificate's period.
Status CheckPeriod(const X509& certificate, std::string_view whose);

// The values of an attribute such as "CN", in UTF-8.
std::vector<std::string> ValuesOf(const X509_NAME* name, const std::string& attribute);

// The SHA-256 of the DER form, in lower-case hex.
std::string Fingerprint(const X509& certificate);

// The certificates that lead from the first of `chain` to one of these authorities, both included.
// None unless it is a TLS client's, or else a server's, under them, at that time or else now.
std::vector<Certificate> VerifiedPath(const CertificateStore& authority,
                                      const std::vector<Certificate>& chain,
                                      std::optional<std::time_t> at = {}, bool as_server = false);
bool IsSignedBy(const CertificateStore& authority, const std::vector<Certificate>& chain);

// ECDSA in DER or RSA PKCS #1 v1.5, both over SHA-256, or EdDSA.
bool IsSignatureOf(const X509& certificate, std::string_view message, std::string_view signature);
bool IsSignatureOf(EVP_PKEY& key, std::string_view message, std::string_view signature);

bool HasUnit(const X509& certificate, const char* unit);

// Fails for a key that TLS would not take.
Status CheckKeyKind(const Key& key);

}  // namespace fedpress

#endif  // FEDPRESS_CORE_PEM_H_
