#include "privacy/shamir.h"

#include <memory>

#include <openssl/bn.h>

#include "core/crypto.h"
#include "core/pem.h"

namespace fedpress {
namespace {

using Number = std::unique_ptr<BIGNUM, OpenSslDeleter<BN_clear_free>>;

// Holder h has the polynomial's value at h + 1, and the secret is its value at 0.
class Field {
 public:
  Field() {
    ExpectOfCrypto(context_ && BN_set_bit(prime_.get(), 256) == 1 &&
                   BN_add_word(prime_.get(), 297) == 1);
  }

  static Number From(ByteView bytes) {
    Number number(BN_lebin2bn(As<uint8_t>(bytes).data(), static_cast<int>(bytes.size()), nullptr));
    ExpectOfCrypto(number != nullptr);
    return number;
  }
  static Number From(uint64_t value) { return From(BytesOf(value)); }

  static Share ToShare(const Number& number) {
    Share share{};
    BN_bn2lebinpad(number.get(), AsMutable<uint8_t>(share).data(), static_cast<int>(share.size()));
    return share;
  }

  Number Random() const {
    Number number = From(0);
    ExpectOfCrypto(BN_priv_rand_range(number.get(), prime_.get()) == 1);
    return number;
  }

  // These two let the number grow, which costs less than reducing it every time.
  static void Add(const Number& number, const Number& term) {
    ExpectOfCrypto(BN_add(number.get(), number.get(), term.get()) == 1);
  }
  static void Multiply(const Number& number, int64_t factor) {
    ExpectOfCrypto(BN_mul_word(number.get(), static_cast<BN_ULONG>(std::abs(factor))) == 1);
    if (factor < 0) BN_set_negative(number.get(), BN_is_negative(number.get()) == 0 ? 1 : 0);
  }

  void Reduce(const Number& number) const {
    ExpectOfCrypto(BN_nnmod(number.get(), number.get(), prime_.get(), context_.get()) == 1);
  }
  void Multiply(const Number& number, const Number& factor) const {
    ExpectOfCrypto(
        BN_mod_mul(number.get(), number.get(), factor.get(), prime_.get(), context_.get()) == 1);
  }
  void Divide(const Number& number, const Number& divisor) const {
    const Number inverse(BN_mod_inverse(nullptr, divisor.get(), prime_.get(), context_.get()));
    ExpectOfCrypto(inverse != nullptr);
    Multiply(number, inverse);
  }

 private:
  Number prime_ = From(0);
  std::unique_ptr<BN_CTX, OpenSslDeleter<BN_CTX_free>> context_{BN_CTX_secure_new()};
};

}  // namespace

std::vector<Share> Split(const Secret& secret, size_t threshold,
                         std::span<const uint32_t> holders) {
  const Field field;
  std::vector<Number> coefficients;  // The highest first.
  while (coefficients.size() + 1 < threshold) coefficients.push_back(field.Random());
  coefficients.push_back(Field::From(secret));

  std::vector<Share> shares;
  for (const uint32_t holder : holders) {
    const Number value = Field::From(0);
    for (const Number& coefficient : coefficients) {
      Field::Multiply(value, int64_t{holder} + 1);
      Field::Add(value, coefficient);
    }
    field.Reduce(value);
    shares.push_back(Field::ToShare(value));
  }
  return shares;
}

// Lagrange's formula, with the terms on a common denominator so that it divides once.
Secret Recombine(const std::map<uint32_t, Share>& shares) {
  const Field field;
  const Number sum = Field::From(0);
  const Number denominator = Field::From(1);
  for (const auto& [holder, share] : shares) {
    const Number above = Field::From(share);
    const Number below = Field::From(1);
    for (const auto& [other, unused] : shares) {
      if (other == holder) continue;
      Field::Multiply(above, int64_t{other} + 1);
      Field::Multiply(below, int64_t{other} - holder);
    }
    field.Multiply(sum, below);
    field.Multiply(above, denominator);
    Field::Add(sum, above);
    field.Multiply(denominator, below);
  }
  field.Divide(sum, denominator);
  Secret secret{};
  std::copy_n(Field::ToShare(sum).begin(), secret.size(), secret.begin());
  return secret;
}

}  // namespace fedpress
