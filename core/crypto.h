// The few cryptographic primitives that state folders, tokens and secrets need. They are OpenSSL's,
// or in the edge library Mbed TLS's.

#ifndef FEDPRESS_CORE_CRYPTO_H_
#define FEDPRESS_CORE_CRYPTO_H_

#include <new>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "core/file.h"

namespace fedpress {

// For calls of a built-in algorithm on valid input, which only a lack of memory makes fail.
inline void ExpectOfCrypto(bool succeeded) {
  if (!succeeded) throw std::bad_alloc();
}

// Lower-case hex, and back.
std::string Hex(std::string_view bytes);
std::optional<std::string> FromHex(std::string_view text);

std::string Base64(std::string_view bytes);

// Overwrites a secret, in a way that no compiler leaves out.
void Wipe(MutableBytes bytes);

// In hex, as `sha256sum` prints it.
std::string Sha256(std::string_view bytes);

// The edge library has none of the rest.

std::string Sha256(std::span<const Mapping> parts);
Result<std::string> Sha256(const File& file);

// The 32 raw bytes of HMAC-SHA-256.
std::string Hmac(std::string_view key, std::string_view message);
bool EqualInConstantTime(std::string_view a, std::string_view b);

std::string RandomKey();

}  // namespace fedpress

#endif  // FEDPRESS_CORE_CRYPTO_H_
