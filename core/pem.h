// Certificates and keys as PEM text. gRPC would find a bad one only when it connects, and would
// not say which.

#ifndef FEDPRESS_CORE_PEM_H_
#define FEDPRESS_CORE_PEM_H_

#include <memory>
#include <string_view>

#include <openssl/x509.h>

#include "fedpress/status.h"

namespace fedpress {

template <auto kFree>
struct OpenSslDeleter {
  void operator()(auto* object) const { kFree(object); }
};
using Bio = std::unique_ptr<BIO, OpenSslDeleter<BIO_free>>;
using Key = std::unique_ptr<EVP_PKEY, OpenSslDeleter<EVP_PKEY_free>>;
using Certificate = std::unique_ptr<X509, OpenSslDeleter<X509_free>>;

// Null for anything else, and for a key that has a passphrase.
Certificate ParseCertificate(std::string_view pem);
Key ParseKey(std::string_view pem);

struct NamedPem {
  std::string_view text;
  std::string_view name;  // For messages.
};

// Fails unless both parse and belong together.
Status CheckKeyPair(NamedPem certificate, NamedPem key);

}  // namespace fedpress

#endif  // FEDPRESS_CORE_PEM_H_
