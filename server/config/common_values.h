// Kinds of value that several tables of the job file have.

#ifndef FEDPRESS_SERVER_CONFIG_COMMON_VALUES_H_
#define FEDPRESS_SERVER_CONFIG_COMMON_VALUES_H_

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include "core/toml_reader.h"

namespace fedpress {

inline constexpr int64_t kMaxCount = 1'000'000'000;

inline std::optional<std::chrono::milliseconds> ReadPeriod(TomlReader& table,
                                                           const std::string& key) {
  const std::optional<std::chrono::milliseconds> period = table.Duration(key);
  if (period && *period < std::chrono::milliseconds(100))
    table.Fail(key, "must be at least 100 ms");
  return period;
}

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_CONFIG_COMMON_VALUES_H_
