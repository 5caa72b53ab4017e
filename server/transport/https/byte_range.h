#ifndef FEDPRESS_SERVER_TRANSPORT_HTTPS_BYTE_RANGE_H_
#define FEDPRESS_SERVER_TRANSPORT_HTTPS_BYTE_RANGE_H_

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>

#include "core/text.h"

namespace fedpress {

struct ByteRange {
  // What a Range header asks of `size` bytes; an empty range if that lies past their end. Nothing
  // for a header that is to be ignored, as one with several ranges may be (RFC 9110, 14.2).
  static std::optional<ByteRange> Parse(std::string_view header, uint64_t size) {
    constexpr std::string_view kUnit = "bytes=";
    if (!header.starts_with(kUnit)) return std::nullopt;
    const std::vector<std::string_view> ends = Split(header.substr(kUnit.size()), '-');
    if (ends.size() != 2) return std::nullopt;
    const std::optional<uint64_t> first = ParseWhole<uint64_t>(ends[0]);
    const std::optional<uint64_t> last =
        ends[1].empty() && first ? UINT64_MAX : ParseWhole<uint64_t>(ends[1]);
    if (ends[0].empty() && last) return ByteRange{size - std::min(*last, size), size};
    if (!first || !last || *last < *first) return std::nullopt;
    return ByteRange{std::min(*first, size), *last < size ? *last + 1 : size};
  }

  uint64_t begin = 0;
  uint64_t end = 0;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSPORT_HTTPS_BYTE_RANGE_H_
