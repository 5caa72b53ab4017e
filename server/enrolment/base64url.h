#ifndef FEDPRESS_SERVER_ENROLMENT_BASE64URL_H_
#define FEDPRESS_SERVER_ENROLMENT_BASE64URL_H_

#include <optional>
#include <string>
#include <string_view>

#include <cjose/base64.h>
#include <cjose/util.h>

#include "core/crypto.h"

namespace fedpress {

inline std::string ToBase64Url(std::string_view bytes) {
  char* encoded = nullptr;
  size_t size = 0;
  ExpectOfCrypto(cjose_base64url_encode(As<uint8_t>(AsBytes(bytes)).data(), bytes.size(), &encoded,
                                        &size, nullptr));
  std::string text(encoded, size);
  cjose_get_dealloc()(encoded);
  return text;
}

// cjose aborts the program on base64 whose padding follows a lone digit, so no text from outside
// may reach it unchecked: not its decoder, and not as a part of a token or a key.
inline bool IsSafeForCjose(std::string_view base64) {
  return base64.substr(0, base64.find('=')).size() % 4 != 1;
}

inline std::optional<std::string> FromBase64Url(std::string_view text) {
  if (!IsSafeForCjose(text)) return std::nullopt;
  uint8_t* decoded = nullptr;
  size_t size = 0;
  if (!cjose_base64url_decode(text.data(), text.size(), &decoded, &size, nullptr))
    return std::nullopt;
  std::string bytes(decoded, decoded + size);
  cjose_get_dealloc()(decoded);
  return bytes;
}

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_ENROLMENT_BASE64URL_H_
