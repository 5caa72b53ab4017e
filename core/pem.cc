#include "core/pem.h"

#include <openssl/err.h>
#include <openssl/pem.h>

#include "core/errors.h"

namespace fedpress {
namespace {

// Leaves this thread's queue of OpenSSL errors as it was, since an app may use OpenSSL too.
struct ErrorQueueGuard {
  ErrorQueueGuard() { ERR_set_mark(); }
  ~ErrorQueueGuard() { ERR_pop_to_mark(); }
};

Bio Reader(std::string_view pem) {
  return Bio(BIO_new_mem_buf(pem.empty() ? "" : pem.data(), static_cast<int>(pem.size())));
}

// Without this, OpenSSL would ask on the terminal.
int NoPassphrase(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*context*/) { return -1; }

}  // namespace

Certificate ParseCertificate(std::string_view pem) {
  const ErrorQueueGuard guard;
  return Certificate(PEM_read_bio_X509(Reader(pem).get(), nullptr, NoPassphrase, nullptr));
}

Key ParseKey(std::string_view pem) {
  const ErrorQueueGuard guard;
  return Key(PEM_read_bio_PrivateKey(Reader(pem).get(), nullptr, NoPassphrase, nullptr));
}

Status CheckKeyPair(NamedPem certificate, NamedPem key) {
  const ErrorQueueGuard guard;
  const Certificate parsed_certificate = ParseCertificate(certificate.text);
  if (!parsed_certificate) return InvalidArgument("{} is not a PEM certificate", certificate.name);
  const Key parsed_key = ParseKey(key.text);
  if (!parsed_key) return InvalidArgument("{} is not a PEM key without a passphrase", key.name);
  if (X509_check_private_key(parsed_certificate.get(), parsed_key.get()) == 1) return {};
  return InvalidArgument("{} does not belong to {}", key.name, certificate.name);
}

}  // namespace fedpress
