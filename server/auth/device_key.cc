#include "server/auth/device_key.h"

#include <array>
#include <memory>

#include <openssl/core_names.h>
#include <openssl/ec.h>
#include <openssl/err.h>
#include <openssl/evp.h>

#include "core/crypto.h"

namespace fedpress {
namespace {

using Number = std::unique_ptr<BIGNUM, OpenSslDeleter<BN_free>>;
using Point = std::unique_ptr<EC_POINT, OpenSslDeleter<EC_POINT_free>>;

constexpr size_t kPointBytes = 65;
constexpr size_t kIdDigits = 32;

// All of a SubjectPublicKeyInfo for P-256 that comes before the point.
constexpr std::string_view kDerPrefix(
    "\x30\x59\x30\x13\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07"
    "\x03\x42\x00",
    26);

const uint8_t* OctetsIn(std::string_view text) { return As<uint8_t>(AsBytes(text)).data(); }

}  // namespace

std::optional<DeviceKey> DeviceKey::FromDer(std::string_view der) {
  if (!der.starts_with(kDerPrefix)) return std::nullopt;
  der.remove_prefix(kDerPrefix.size());
  if (der.size() != kPointBytes || der[0] != POINT_CONVERSION_UNCOMPRESSED) return std::nullopt;
  return DeviceKey(std::string(der));
}

std::optional<DeviceKey> DeviceKey::Of(const X509& certificate) {
  return FromDer(ToDer(i2d_X509_PUBKEY, X509_get_X509_PUBKEY(&certificate)));
}

// The key is (s R - e G) / r, where e is the digest and R is either point whose x is r.
std::vector<DeviceKey> DeviceKey::Recover(std::string_view message, std::string_view signature) {
  const uint8_t* der = OctetsIn(signature);
  const std::unique_ptr<ECDSA_SIG, OpenSslDeleter<ECDSA_SIG_free>> parsed(
      d2i_ECDSA_SIG(nullptr, &der, std::ssize(signature)));
  const std::unique_ptr<EC_GROUP, OpenSslDeleter<EC_GROUP_free>> curve(
      EC_GROUP_new_by_curve_name(NID_X9_62_prime256v1));
  const std::unique_ptr<BN_CTX, OpenSslDeleter<BN_CTX_free>> scratch(BN_CTX_new());
  const std::string digest = FromHex(Sha256(message)).value();
  const Number of_g(BN_bin2bn(OctetsIn(digest), static_cast<int>(digest.size()), nullptr));
  const Number of_r(BN_new());
  ExpectOfCrypto(curve && scratch && of_g && of_r);
  BN_set_negative(of_g.get(), 1);

  const BIGNUM* order = EC_GROUP_get0_order(curve.get());
  const BIGNUM* r = parsed ? ECDSA_SIG_get0_r(parsed.get()) : nullptr;
  const Number inverse(parsed ? BN_mod_inverse(nullptr, r, order, scratch.get()) : nullptr);
  const auto divide = [&](const BIGNUM* dividend, const Number& quotient) {
    return BN_mod_mul(quotient.get(), dividend, inverse.get(), order, scratch.get()) == 1;
  };
  std::vector<DeviceKey> keys;
  if (inverse && divide(of_g.get(), of_g) && divide(ECDSA_SIG_get0_s(parsed.get()), of_r)) {
    for (const int parity : {0, 1}) {
      const Point nonce(EC_POINT_new(curve.get()));
      const Point key(EC_POINT_new(curve.get()));
      std::array<uint8_t, kPointBytes> bytes{};
      if (EC_POINT_set_compressed_coordinates(curve.get(), nonce.get(), r, parity, nullptr) == 1 &&
          EC_POINT_mul(curve.get(), key.get(), of_g.get(), nonce.get(), of_r.get(), nullptr) == 1 &&
          EC_POINT_point2oct(curve.get(), key.get(), POINT_CONVERSION_UNCOMPRESSED, bytes.data(),
                             bytes.size(), nullptr) == kPointBytes)
        keys.push_back(DeviceKey({bytes.begin(), bytes.end()}));
    }
  }
  ERR_clear_error();
  // The parser lets through what no verifier takes, such as bytes after the signature's end.
  std::erase_if(keys, [&](const DeviceKey& key) { return !key.HasSigned(message, signature); });
  return keys;
}

bool DeviceKey::HasSigned(std::string_view message, std::string_view signature) const {
  std::string curve = "P-256";
  std::string point = point_;
  std::array parameters = {
      OSSL_PARAM_construct_utf8_string(OSSL_PKEY_PARAM_GROUP_NAME, curve.data(), 0),
      OSSL_PARAM_construct_octet_string(OSSL_PKEY_PARAM_PUB_KEY, point.data(), point.size()),
      OSSL_PARAM_construct_end()};
  const std::unique_ptr<EVP_PKEY_CTX, OpenSslDeleter<EVP_PKEY_CTX_free>> context(
      EVP_PKEY_CTX_new_from_name(nullptr, "EC", nullptr));
  ExpectOfCrypto(context && EVP_PKEY_fromdata_init(context.get()) == 1);
  EVP_PKEY* key = nullptr;
  if (EVP_PKEY_fromdata(context.get(), &key, EVP_PKEY_PUBLIC_KEY, parameters.data()) == 1)
    return IsSignatureOf(*Key(key), message, signature);
  ERR_clear_error();  // The point is not on the curve.
  return false;
}

std::string DeviceKey::Id() const {
  return Sha256(std::string(kDerPrefix) + point_).substr(0, kIdDigits);
}

void DeviceKey::PutInto(X509& certificate) const {
  auto* point = static_cast<uint8_t*>(OPENSSL_memdup(point_.data(), point_.size()));
  ExpectOfCrypto(point != nullptr &&
                 X509_PUBKEY_set0_param(X509_get_X509_PUBKEY(&certificate),
                                        OBJ_nid2obj(NID_X9_62_id_ecPublicKey), V_ASN1_OBJECT,
                                        OBJ_nid2obj(NID_X9_62_prime256v1), point,
                                        static_cast<int>(point_.size())) == 1);
}

}  // namespace fedpress
