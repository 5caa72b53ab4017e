#include "core/signature.h"

#include <memory>
#include <utility>

#include <openssl/err.h>
#include <openssl/evp.h>

#include "core/bytes.h"
#include "core/errors.h"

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
  const SigningContext context(EVP_MD_CTX_new());
  size_t size = key ? static_cast<size_t>(EVP_PKEY_get_size(key.get())) : 0;
  std::string signature(size, '\0');
  if (!key ||
      EVP_DigestSignInit(context.get(), nullptr, DigestFor(key.get()), nullptr, key.get()) != 1 ||
      EVP_DigestSign(context.get(), reinterpret_cast<uint8_t*>(signature.data()), &size,
                     OctetsOf(message), message.size()) != 1) {
    ERR_clear_error();
    return FailedPrecondition("the client's key cannot sign");
  }
  signature.resize(size);
  return signature;
}

}  // namespace

Signer SignerWith(std::string key) {
  return [key = std::move(key)](std::string_view message) { return Sign(ParseKey(key), message); };
}

bool IsSignatureOf(const X509& certificate, std::string_view message, std::string_view signature) {
  EVP_PKEY* key = X509_get0_pubkey(&certificate);
  const SigningContext context(EVP_MD_CTX_new());
  const bool is_right =
      key != nullptr &&
      EVP_DigestVerifyInit(context.get(), nullptr, DigestFor(key), nullptr, key) == 1 &&
      EVP_DigestVerify(context.get(), OctetsOf(signature), signature.size(), OctetsOf(message),
                       message.size()) == 1;
  if (!is_right) ERR_clear_error();
  return is_right;
}

}  // namespace fedpress
