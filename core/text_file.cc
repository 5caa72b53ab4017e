#include "core/text_file.h"

#include <algorithm>

#include "core/errors.h"
#include "core/text.h"

namespace fedpress {

Status CheckEncoding(std::string_view text, const Path& path, std::string_view format) {
  if (text.find('\0') != std::string::npos || text.starts_with("\xff\xfe") ||
      text.starts_with("\xfe\xff")) {
    return InvalidArgument("{}: expected {} saved as UTF-8, got UTF-16 or binary data",
                           ToUtf8(path), format);
  }
  if (const size_t bad = FindInvalidUtf8(text); bad != std::string_view::npos) {
    return InvalidArgument(
        "{}:{}: the byte {:#x} is not UTF-8. The file seems to have another encoding, such as "
        "Windows-1252; save it as UTF-8",
        ToUtf8(path), LineAt(text, bad), static_cast<unsigned char>(text[bad]));
  }
  return {};
}

Result<std::string> ReadTextFile(const Path& path, std::string_view format, size_t max_bytes) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  ASSIGN_OR_RETURN(std::string text, ReadFile(path, max_bytes));
  RETURN_IF_ERROR(CheckEncoding(text, path, format));
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  return text;
}

size_t LineAt(std::string_view text, size_t offset) {
  return 1 + static_cast<size_t>(std::ranges::count(text.substr(0, offset), '\n'));
}

}  // namespace fedpress
