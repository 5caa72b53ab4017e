#include "privacy/primitives.h"

#include <algorithm>

#include <mbedtls/aes.h>
#include <mbedtls/ecdh.h>
#include <mbedtls/gcm.h>
#include <mbedtls/hkdf.h>

#include "core/errors.h"
#include "core/mbedtls/objects.h"

namespace fedpress {
namespace {

using mbed::Expect, mbed::In, mbed::Out;
using Aes = mbed::Object<mbedtls_aes_context, mbedtls_aes_init, mbedtls_aes_free>;
using Gcm = mbed::Object<mbedtls_gcm_context, mbedtls_gcm_init, mbedtls_gcm_free>;
using Point = mbed::Object<mbedtls_ecp_point, mbedtls_ecp_point_init, mbedtls_ecp_point_free>;

constexpr size_t kTagBytes = 16;
constexpr unsigned kKeyBits = 256;
constexpr std::array<uint8_t, 12> kZeroNonce{};

}  // namespace

PublicKey Commitment(const Secret& secret) { return mbed::Digest(secret); }

struct ExchangeKey::Loaded {
  // Fails for a point of small order.
  bool Multiply(const mbedtls_ecp_point& point, MutableBytes out) {
    Point product;
    size_t size = 0;
    return mbedtls_ecp_mul(&curve, &product, &scalar, &point, mbed::Random, nullptr) == 0 &&
           mbedtls_ecp_point_write_binary(&curve, &product, MBEDTLS_ECP_PF_UNCOMPRESSED, &size,
                                          Out(out), out.size()) == 0 &&
           std::ranges::count(out, std::byte{0}) < std::ssize(out);
  }

  mbed::Object<mbedtls_ecp_group, mbedtls_ecp_group_init, mbedtls_ecp_group_free> curve;
  mbed::Object<mbedtls_mpi, mbedtls_mpi_init, mbedtls_mpi_free> scalar;
};

ExchangeKey::ExchangeKey(const Secret& secret) : loaded_(std::make_shared<Loaded>()) {
  mbed::Object<mbedtls_ecp_keypair, mbedtls_ecp_keypair_init, mbedtls_ecp_keypair_free> pair;
  Expect(mbedtls_ecp_read_key(MBEDTLS_ECP_DP_CURVE25519, &pair, In(secret), secret.size()));
  Expect(mbedtls_ecp_export(&pair, &loaded_->curve, &loaded_->scalar, nullptr));
}

PublicKey ExchangeKey::public_key() const {
  PublicKey key{};
  ExpectOfCrypto(loaded_->Multiply(loaded_->curve.G, key));
  return key;
}

Result<Secret> ExchangeKey::Agree(const PublicKey& peer) const {
  Point point;
  Secret shared{};
  if (mbedtls_ecp_point_read_binary(&loaded_->curve, &point, In(peer), peer.size()) == 0 &&
      loaded_->Multiply(point, shared))
    return shared;
  return InvalidArgument("a round key is not a usable X25519 key");
}

Secret Derive(const Secret& secret, std::string_view purpose, ByteView context) {
  const std::string info = fmt::format("fedpress {} {}", purpose, Sha256(AsText(context)));
  Secret key{};
  Expect(mbedtls_hkdf(mbedtls_md_info_from_type(MBEDTLS_MD_SHA256), nullptr, 0, In(secret),
                      secret.size(), In(info), info.size(), Out(key), key.size()));
  return key;
}

Octets Seal(const Secret& key, ByteView message) {
  Gcm gcm;
  Octets sealed(message.size() + kTagBytes);
  Expect(mbedtls_gcm_setkey(&gcm, MBEDTLS_CIPHER_ID_AES, In(key), kKeyBits));
  Expect(mbedtls_gcm_crypt_and_tag(&gcm, MBEDTLS_GCM_ENCRYPT, message.size(), kZeroNonce.data(),
                                   kZeroNonce.size(), nullptr, 0, In(message), sealed.data(),
                                   kTagBytes, sealed.data() + message.size()));
  return sealed;
}

bool Open(const Secret& key, ByteView sealed, MutableBytes message) {
  if (sealed.size() != message.size() + kTagBytes) return false;
  Gcm gcm;
  Expect(mbedtls_gcm_setkey(&gcm, MBEDTLS_CIPHER_ID_AES, In(key), kKeyBits));
  return mbedtls_gcm_auth_decrypt(&gcm, message.size(), kZeroNonce.data(), kZeroNonce.size(),
                                  nullptr, 0, In(sealed.last(kTagBytes)), kTagBytes, In(sealed),
                                  Out(message)) == 0;
}

void FillWithKeyStream(const Secret& key, uint64_t stream, MutableBytes bytes) {
  Aes aes;
  std::array<uint64_t, 2> counter = {stream, 0};
  Wiped<16> block{};
  size_t used = 0;
  std::ranges::fill(bytes, std::byte{0});
  Expect(mbedtls_aes_setkey_enc(&aes, In(key), kKeyBits));
  Expect(mbedtls_aes_crypt_ctr(&aes, bytes.size(), &used, Out(MutableBytesOf(counter)), Out(block),
                               In(bytes), Out(bytes)));
}

}  // namespace fedpress
