#include "privacy/primitives.h"

#include <algorithm>
#include <string>

#include <openssl/evp.h>
#include <openssl/kdf.h>

#include "core/crypto.h"
#include "core/errors.h"
#include "core/pem.h"

namespace fedpress {
namespace {

constexpr int kTagBytes = 16;

using CipherContext = std::unique_ptr<EVP_CIPHER_CTX, OpenSslDeleter<EVP_CIPHER_CTX_free>>;
using KeyContext = std::unique_ptr<EVP_PKEY_CTX, OpenSslDeleter<EVP_PKEY_CTX_free>>;

const uint8_t* In(ByteView bytes) { return As<uint8_t>(bytes).data(); }
uint8_t* Out(MutableBytes bytes) { return AsMutable<uint8_t>(bytes).data(); }

// Starts a cipher, and runs it over `input`.
CipherContext Crypt(const EVP_CIPHER* cipher, bool encrypts, const Secret& key, uint64_t nonce,
                    ByteView input, uint8_t* output) {
  const std::array<uint64_t, 2> start = {nonce, 0};
  CipherContext context(EVP_CIPHER_CTX_new());
  int size = 0;
  ExpectOfCrypto(
      context &&
      EVP_CipherInit(context.get(), cipher, In(key), In(BytesOf(start)), encrypts ? 1 : 0) == 1 &&
      EVP_CipherUpdate(context.get(), output, &size, In(input), static_cast<int>(input.size())) ==
          1);
  return context;
}

}  // namespace

PublicKey Commitment(const Secret& secret) {
  PublicKey digest{};
  ExpectOfCrypto(
      EVP_Digest(secret.data(), secret.size(), Out(digest), nullptr, EVP_sha256(), nullptr) == 1);
  return digest;
}

struct ExchangeKey::Loaded {
  Key key;
};

ExchangeKey::ExchangeKey(const Secret& secret) : loaded_(std::make_shared<Loaded>()) {
  loaded_->key.reset(
      EVP_PKEY_new_raw_private_key(EVP_PKEY_X25519, nullptr, In(secret), secret.size()));
  ExpectOfCrypto(loaded_->key != nullptr);
}

PublicKey ExchangeKey::public_key() const {
  PublicKey key{};
  size_t size = key.size();
  ExpectOfCrypto(EVP_PKEY_get_raw_public_key(loaded_->key.get(), Out(key), &size) == 1);
  return key;
}

Result<Secret> ExchangeKey::Agree(const PublicKey& peer) const {
  const ErrorQueueGuard guard;
  const Key other(EVP_PKEY_new_raw_public_key(EVP_PKEY_X25519, nullptr, In(peer), peer.size()));
  const KeyContext context(EVP_PKEY_CTX_new(loaded_->key.get(), nullptr));
  Secret shared{};
  size_t size = shared.size();
  if (other && context && EVP_PKEY_derive_init(context.get()) == 1 &&
      EVP_PKEY_derive_set_peer_ex(context.get(), other.get(), 0) == 1 &&
      EVP_PKEY_derive(context.get(), Out(shared), &size) == 1)
    return shared;
  return InvalidArgument("a round key is not a usable X25519 key");
}

Secret Derive(const Secret& secret, std::string_view purpose, ByteView context) {
  const std::string info = fmt::format("fedpress {} {}", purpose, Sha256(AsText(context)));
  const KeyContext hkdf(EVP_PKEY_CTX_new_id(EVP_PKEY_HKDF, nullptr));
  Secret key{};
  size_t size = key.size();
  ExpectOfCrypto(
      hkdf && EVP_PKEY_derive_init(hkdf.get()) == 1 &&
      EVP_PKEY_CTX_set_hkdf_md(hkdf.get(), EVP_sha256()) == 1 &&
      EVP_PKEY_CTX_set1_hkdf_key(hkdf.get(), In(secret), static_cast<int>(secret.size())) == 1 &&
      EVP_PKEY_CTX_add1_hkdf_info(hkdf.get(), In(AsBytes(info)), static_cast<int>(info.size())) ==
          1 &&
      EVP_PKEY_derive(hkdf.get(), Out(key), &size) == 1);
  return key;
}

Octets Seal(const Secret& key, ByteView message) {
  Octets sealed(message.size() + kTagBytes);
  const CipherContext context =
      Crypt(EVP_aes_256_gcm(), /*encrypts=*/true, key, 0, message, sealed.data());
  uint8_t* tag = sealed.data() + message.size();
  int size = 0;
  ExpectOfCrypto(EVP_CipherFinal_ex(context.get(), tag, &size) == 1 &&
                 EVP_CIPHER_CTX_ctrl(context.get(), EVP_CTRL_AEAD_GET_TAG, kTagBytes, tag) == 1);
  return sealed;
}

bool Open(const Secret& key, ByteView sealed, MutableBytes message) {
  if (sealed.size() != message.size() + kTagBytes) return false;
  const CipherContext context = Crypt(EVP_aes_256_gcm(), /*encrypts=*/false, key, 0,
                                      sealed.first(message.size()), Out(message));
  Octets tag = ToOctets(sealed.last(kTagBytes));
  int size = 0;
  return EVP_CIPHER_CTX_ctrl(context.get(), EVP_CTRL_AEAD_SET_TAG, kTagBytes, tag.data()) == 1 &&
         EVP_CipherFinal_ex(context.get(), tag.data(), &size) == 1;
}

void FillWithKeyStream(const Secret& key, uint64_t stream, MutableBytes bytes) {
  std::ranges::fill(bytes, std::byte{0});
  Crypt(EVP_aes_256_ctr(), /*encrypts=*/true, key, stream, bytes, Out(bytes));
}

}  // namespace fedpress
