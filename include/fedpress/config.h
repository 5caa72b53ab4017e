// The settings that a job hands to every task: its file's [job.config] table, with TOML's types.

#ifndef FEDPRESS_CONFIG_H_
#define FEDPRESS_CONFIG_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "fedpress/status.h"

namespace fedpress {

struct ConfigEntry;
struct ConfigValue;

// A table of values. Each getter fails with kNotFound for an absent key, and with kInvalidArgument
// for a value of another type.
struct Config {
  Result<bool> Boolean(std::string_view key) const;
  Result<int64_t> Integer(std::string_view key) const;  // Takes 64.0 too.
  Result<double> Number(std::string_view key) const;    // Takes an integer too.
  Result<std::string> Text(std::string_view key) const;

  // For lists and tables. Null if the key is absent.
  const ConfigValue* Find(std::string_view key) const;

  std::vector<ConfigEntry> entries;  // In order of key.
};

// Dates and times are RFC 3339 text.
struct ConfigValue {
  std::variant<bool, int64_t, double, std::string, std::vector<ConfigValue>, Config> value;
};

struct ConfigEntry {
  std::string key;
  ConfigValue value;
};

}  // namespace fedpress

#endif  // FEDPRESS_CONFIG_H_
