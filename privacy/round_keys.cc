#include "privacy/round_keys.h"

#include <algorithm>
#include <memory>

#include <openssl/err.h>
#include <openssl/evp.h>

#include "core/errors.h"

namespace fedpress {
namespace {

constexpr size_t kMostCertificateBytes = 16384;

using DigestContext = std::unique_ptr<EVP_MD_CTX, OpenSslDeleter<EVP_MD_CTX_free>>;

Octets Statement(const PublicKeys& keys, const Occasion& occasion) {
  return ToOctets(AsBytes(
      fmt::format("fedpress round keys{}{}", AsText(BytesOf(occasion)), AsText(BytesOf(keys)))));
}

// Edwards keys take no digest.
const EVP_MD* DigestFor(const EVP_PKEY* key) {
  const int kind = EVP_PKEY_get_id(key);
  return kind == EVP_PKEY_ED25519 || kind == EVP_PKEY_ED448 ? nullptr : EVP_sha256();
}

Result<PublicKeys> KeysIn(const schema::RoundKeysT& message) {
  if (message.values.size() == sizeof(PublicKeys)) return Load<PublicKeys>(AsBytes(message.values));
  return InvalidArgument("expected {} bytes of round keys, got {}", sizeof(PublicKeys),
                         message.values.size());
}

}  // namespace

Result<std::string> SignRoundKeys(const PublicKeys& keys, const Occasion& occasion,
                                  std::string_view certificates, std::string_view key) {
  schema::RoundKeysT message;
  message.values = ToOctets(BytesOf(keys));
  message.rotates = true;
  if (key.empty()) return Serialized(message);

  for (const Certificate& certificate : ParseCertificates(certificates)) {
    uint8_t* der = nullptr;
    const int size = i2d_X509(certificate.get(), &der);
    message.certificates.insert(message.certificates.end(), der, der + std::max(size, 0));
    OPENSSL_free(der);
  }
  const Key signer = ParseKey(key);
  const Octets statement = Statement(keys, occasion);
  const DigestContext context(EVP_MD_CTX_new());
  size_t size = signer ? static_cast<size_t>(EVP_PKEY_get_size(signer.get())) : 0;
  message.signature.resize(size);
  if (!signer ||
      EVP_DigestSignInit(context.get(), nullptr, DigestFor(signer.get()), nullptr, signer.get()) !=
          1 ||
      EVP_DigestSign(context.get(), message.signature.data(), &size, statement.data(),
                     statement.size()) != 1) {
    ERR_clear_error();
    return FailedPrecondition("the client's key cannot sign");
  }
  message.signature.resize(size);
  return Serialized(message);
}

Result<PublicKeys> SignedKeys::Peek(ByteView message) {
  ASSIGN_OR_RETURN(const auto parsed, Parsed<schema::RoundKeysT>(message));
  return KeysIn(parsed);
}

bool SignedKeys::Rotates(ByteView message) {
  const Result<schema::RoundKeysT> parsed = Parsed<schema::RoundKeysT>(message);
  return parsed.ok() && parsed->rotates;
}

Result<SignedKeys> SignedKeys::Open(ByteView message, const Occasion& occasion) {
  if (message.size() > kMostCertificateBytes)
    return InvalidArgument("round keys may have {} bytes with their certificates, got {}",
                           kMostCertificateBytes, message.size());
  ASSIGN_OR_RETURN(const auto parsed, Parsed<schema::RoundKeysT>(message));
  SignedKeys opened{};
  ASSIGN_OR_RETURN(opened.keys, KeysIn(parsed));
  if (parsed.certificates.empty()) return opened;

  const Status forged =
      InvalidArgument("round keys do not have their certificate's signature for this round");
  for (const uint8_t *next = parsed.certificates.data(), *end = next + parsed.certificates.size();
       next < end;) {
    if (opened.chain.emplace_back(d2i_X509(nullptr, &next, end - next)) != nullptr) continue;
    ERR_clear_error();
    return forged;
  }
  EVP_PKEY* signer = X509_get0_pubkey(opened.chain[0].get());
  const Octets statement = Statement(opened.keys, occasion);
  const DigestContext context(EVP_MD_CTX_new());
  if (signer != nullptr &&
      EVP_DigestVerifyInit(context.get(), nullptr, DigestFor(signer), nullptr, signer) == 1 &&
      EVP_DigestVerify(context.get(), parsed.signature.data(), parsed.signature.size(),
                       statement.data(), statement.size()) == 1) {
    return opened;
  }
  ERR_clear_error();
  return forged;
}

}  // namespace fedpress
