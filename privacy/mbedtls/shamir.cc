// Only the server recombines shares, so the edge library just deals them.

#include "privacy/shamir.h"

#include <mbedtls/bignum.h>

#include "core/mbedtls/objects.h"

namespace fedpress {

// Holder h has the polynomial's value at h + 1, and the secret is its value at 0.
std::vector<Share> Split(const Secret& secret, size_t threshold,
                         std::span<const uint32_t> holders) {
  using mbed::Expect;
  using Number = mbed::Object<mbedtls_mpi, mbedtls_mpi_init, mbedtls_mpi_free>;
  Number prime;
  Expect(mbedtls_mpi_lset(&prime, 297));
  Expect(mbedtls_mpi_set_bit(&prime, 256, 1));

  std::vector<Number> coefficients(std::max<size_t>(threshold, 1));  // The highest first.
  for (Number& coefficient : coefficients)
    Expect(mbedtls_mpi_random(&coefficient, 0, &prime, mbed::Random, nullptr));
  Expect(mbedtls_mpi_read_binary_le(&coefficients.back(), mbed::In(secret), secret.size()));

  std::vector<Share> shares;
  for (const uint32_t holder : holders) {
    Number value;
    for (const Number& coefficient : coefficients) {
      Expect(mbedtls_mpi_mul_int(&value, &value, holder + 1));
      Expect(mbedtls_mpi_add_mpi(&value, &value, &coefficient));
    }
    Expect(mbedtls_mpi_mod_mpi(&value, &value, &prime));
    Expect(mbedtls_mpi_write_binary_le(&value, mbed::Out(shares.emplace_back()), Share().size()));
  }
  return shares;
}

}  // namespace fedpress
