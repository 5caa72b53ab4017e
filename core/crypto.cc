#include "core/crypto.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/text.h"

namespace fedpress {

std::string Hex(std::string_view bytes) {
  return fmt::format("{:02x}", fmt::join(As<uint8_t>(AsBytes(bytes)), ""));
}

std::optional<std::string> FromHex(std::string_view text) {
  std::string bytes;
  for (; text.size() >= 2; text.remove_prefix(2)) {
    const std::optional<uint8_t> byte = ParseWhole<uint8_t>(text.substr(0, 2), 16);
    if (!byte) return std::nullopt;
    bytes += static_cast<char>(*byte);
  }
  return text.empty() ? std::optional(bytes) : std::nullopt;
}

}  // namespace fedpress
