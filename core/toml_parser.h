// From TOML text to a table. All TOML goes through here, since toml++ alone overflows the stack on
// a key of many parts.

#ifndef FEDPRESS_CORE_TOML_PARSER_H_
#define FEDPRESS_CORE_TOML_PARSER_H_

#include <string>
#include <string_view>

#include <toml++/toml.h>

#include "core/file.h"

namespace fedpress {

// A failure gives `name`, the line and the likely cause. It shows no value, which may be a secret.
Result<toml::table> ParseToml(std::string_view text, const std::string& name);
Result<toml::table> ParseTomlFile(const Path& path, size_t max_bytes = 1'000'000);

// For text that is in no file. Messages about its keys will name `origin`, and no line.
Result<toml::table> ParseTomlSetting(std::string_view text, const std::string& origin);

// Fails if keys, tables or lists are nested too deeply. The functions above check this first.
Status CheckTomlDepth(std::string_view text);

}  // namespace fedpress

#endif  // FEDPRESS_CORE_TOML_PARSER_H_
