// The few OpenSSL primitives that the state folder and task tokens need.

#ifndef FEDPRESS_SERVER_STORE_CRYPTO_H_
#define FEDPRESS_SERVER_STORE_CRYPTO_H_

#include <string>
#include <string_view>

#include "core/file.h"

namespace fedpress {

// In hex, as `sha256sum` prints it.
std::string Sha256(std::string_view bytes);
Result<std::string> Sha256(const File& file);

// The 32 raw bytes of HMAC-SHA-256.
std::string Hmac(std::string_view key, std::string_view message);
bool EqualInConstantTime(std::string_view a, std::string_view b);

Result<std::string> RandomKey();

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_STORE_CRYPTO_H_
