// Files of text that people write, in whatever editor they have.

#ifndef FEDPRESS_CORE_TEXT_FILE_H_
#define FEDPRESS_CORE_TEXT_FILE_H_

#include <string>
#include <string_view>

#include "core/file.h"

namespace fedpress {

// Fails, naming the likely encoding, unless the file's `text` is UTF-8. `format` is for messages,
// such as "TOML".
Status CheckEncoding(std::string_view text, const Path& path, std::string_view format);

// The contents, checked like that, and without a byte order mark.
Result<std::string> ReadTextFile(const Path& path, std::string_view format, size_t max_bytes);

// The number, from 1, of the line that holds the byte at `offset`.
size_t LineAt(std::string_view text, size_t offset);

}  // namespace fedpress

#endif  // FEDPRESS_CORE_TEXT_FILE_H_
