#include "core/crypto.h"

#include <mbedtls/base64.h>
#include <mbedtls/platform_util.h>

#include "core/mbedtls/objects.h"

namespace fedpress {

std::string Base64(std::string_view bytes) {
  std::string text((bytes.size() + 2) / 3 * 4 + 1, '\0');
  size_t size = 0;
  mbed::Expect(mbedtls_base64_encode(reinterpret_cast<uint8_t*>(text.data()), text.size(), &size,
                                     mbed::In(bytes), bytes.size()));
  text.resize(size);
  return text;
}

void Wipe(MutableBytes bytes) { mbedtls_platform_zeroize(bytes.data(), bytes.size()); }

std::string Sha256(std::string_view bytes) { return Hex(AsText(mbed::Digest(AsBytes(bytes)))); }

}  // namespace fedpress
