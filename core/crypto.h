// The few OpenSSL primitives that state folders, tokens and secrets need.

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
inline void ExpectOfOpenSsl(bool succeeded) {
  if (!succeeded) throw std::bad_alloc();
}

// Lower-case hex, and back.
std::string Hex(std::string_view bytes);
std::optional<std::string> FromHex(std::string_view text);

// In hex, as `sha256sum` prints it.
std::string Sha256(std::string_view bytes);
std::string Sha256(std::span<const Mapping> parts);
Result<std::string> Sha256(const File& file);

// The 32 raw bytes of HMAC-SHA-256.
std::string Hmac(std::string_view key, std::string_view message);
bool EqualInConstantTime(std::string_view a, std::string_view b);

Result<std::string> RandomKey();

}  // namespace fedpress

#endif  // FEDPRESS_CORE_CRYPTO_H_
