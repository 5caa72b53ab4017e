#include "core/certificate.h"

#include <algorithm>
#include <memory>
#include <utility>

#include <openssl/evp.h>
#include <openssl/pem.h>

#include "core/bytes.h"
#include "core/crypto.h"
#include "core/errors.h"
#include "core/pem.h"

namespace fedpress {
namespace {

using SigningContext = std::unique_ptr<EVP_MD_CTX, OpenSslDeleter<EVP_MD_CTX_free>>;

// Edwards keys take no digest.
const EVP_MD* DigestFor(const EVP_PKEY* key) {
  const int kind = EVP_PKEY_get_id(key);
  return kind == EVP_PKEY_ED25519 || kind == EVP_PKEY_ED448 ? nullptr : EVP_sha256();
}

const uint8_t* OctetsOf(std::string_view text) { return As<uint8_t>(AsBytes(text)).data(); }

Result<std::string> Sign(const Key& key, std::string_view message) {
  const ErrorQueueGuard guard;
  const SigningContext context(EVP_MD_CTX_new());
  size_t size = key ? static_cast<size_t>(EVP_PKEY_get_size(key.get())) : 0;
  std::string signature(size, '\0');
  if (!key ||
      EVP_DigestSignInit(context.get(), nullptr, DigestFor(key.get()), nullptr, key.get()) != 1 ||
      EVP_DigestSign(context.get(), reinterpret_cast<uint8_t*>(signature.data()), &size,
                     OctetsOf(message), message.size()) != 1) {
    return FailedPrecondition("the client's key cannot sign");
  }
  signature.resize(size);
  return signature;
}

}  // namespace

struct CertificateChain::Parsed {
  std::vector<Certificate> list;
};

CertificateChain CertificateChain::FromPem(std::string_view pem) {
  CertificateChain chain;
  if (std::vector<Certificate> list = ParseCertificates(pem); !list.empty())
    chain.parsed_ = std::make_shared<Parsed>(Parsed{std::move(list)});
  return chain;
}

std::optional<CertificateChain> CertificateChain::FromDer(std::string_view bytes) {
  const ErrorQueueGuard guard;
  CertificateChain chain;
  if (!bytes.empty()) chain.parsed_ = std::make_shared<Parsed>();
  for (const uint8_t *next = OctetsOf(bytes), *end = next + bytes.size(); next < end;) {
    if (chain.parsed_->list.emplace_back(d2i_X509(nullptr, &next, end - next)) == nullptr)
      return std::nullopt;
  }
  return chain;
}

std::vector<std::string> CertificateChain::Der() const {
  std::vector<std::string> all;
  if (empty()) return all;
  for (const Certificate& certificate : parsed_->list)
    all.push_back(ToDer(i2d_X509, certificate.get()));
  return all;
}

std::string CertificateChain::Subject() const {
  return NameText(X509_get_subject_name(parsed_->list[0].get()));
}

bool CertificateChain::HasUnit(const char* unit) const {
  return fedpress::HasUnit(*parsed_->list[0], unit);
}

std::time_t CertificateChain::Expires() const {
  return SecondsOf(X509_get0_notAfter(parsed_->list[0].get()));
}

bool CertificateChain::HasSigned(std::string_view message, std::string_view signature) const {
  return IsSignatureOf(*parsed_->list[0], message, signature);
}

bool CertificateChain::IsUnder(const CertificateChain& authorities, bool as_server) const {
  if (authorities.empty()) return false;
  const CertificateStore store(X509_STORE_new());
  for (const Certificate& authority : authorities.parsed_->list)
    X509_STORE_add_cert(store.get(), authority.get());
  return !VerifiedPath(store, parsed_->list, {}, as_server).empty();
}

Signer SignerWith(std::string key) {
  return [key = std::move(key)](std::string_view message) { return Sign(ParseKey(key), message); };
}

std::string MakeKey() {
  const Key key(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"));
  const Bio pem(BIO_new(BIO_s_secmem()));
  ExpectOfCrypto(
      key && pem &&
      PEM_write_bio_PrivateKey(pem.get(), key.get(), nullptr, nullptr, 0, nullptr, nullptr) == 1);
  return TextOf(pem);
}

std::optional<std::string> PublicKeyOf(const std::string& key) {
  const Key parsed = ParseKey(key);
  if (!parsed) return std::nullopt;
  return ToDer(i2d_PUBKEY, parsed.get());
}

bool IsSignatureOf(const X509& certificate, std::string_view message, std::string_view signature) {
  const ErrorQueueGuard guard;
  EVP_PKEY* key = X509_get0_pubkey(&certificate);
  return key != nullptr && IsSignatureOf(*key, message, signature);
}

bool IsSignatureOf(EVP_PKEY& key, std::string_view message, std::string_view signature) {
  const ErrorQueueGuard guard;
  const SigningContext context(EVP_MD_CTX_new());
  return EVP_DigestVerifyInit(context.get(), nullptr, DigestFor(&key), nullptr, &key) == 1 &&
         EVP_DigestVerify(context.get(), OctetsOf(signature), signature.size(), OctetsOf(message),
                          message.size()) == 1;
}

}  // namespace fedpress
