#include "fedpress/config.h"

#include <array>
#include <cmath>

#include "core/errors.h"
#include "core/text.h"

namespace fedpress {
namespace {

// In the order of ConfigValue's alternatives.
constexpr std::array<std::string_view, 6> kTypeNames = {"a boolean", "an integer", "a number",
                                                        "a string",  "a list",     "a table"};

template <typename T>
Result<T> Get(const Config& config, std::string_view key) {
  const ConfigValue* found = config.Find(key);
  if (found == nullptr) {
    std::vector<std::string> keys;
    keys.reserve(config.entries.size());
    for (const ConfigEntry& entry : config.entries) keys.push_back(entry.key);
    return NotFound("[job.config] has no key {}{}", Quoted(key), Suggestion(key, keys));
  }
  if (const T* value = std::get_if<T>(&found->value)) return *value;
  return InvalidArgument("{} in [job.config]: expected {}, got {}", Quoted(key),
                         kTypeNames.at(ConfigValue{T{}}.value.index()),
                         kTypeNames.at(found->value.index()));
}

}  // namespace

const ConfigValue* Config::Find(std::string_view key) const {
  for (const ConfigEntry& entry : entries) {
    if (entry.key == key) return &entry.value;
  }
  return nullptr;
}

Result<bool> Config::Boolean(std::string_view key) const { return Get<bool>(*this, key); }

Result<int64_t> Config::Integer(std::string_view key) const {
  const Result<double> number = Get<double>(*this, key);
  if (number.ok() && std::abs(*number) < 0x1p53 && *number == std::trunc(*number)) {
    return static_cast<int64_t>(*number);
  }
  return Get<int64_t>(*this, key);
}

Result<double> Config::Number(std::string_view key) const {
  const Result<int64_t> integer = Get<int64_t>(*this, key);
  return integer.ok() ? static_cast<double>(*integer) : Get<double>(*this, key);
}

Result<std::string> Config::Text(std::string_view key) const {
  return Get<std::string>(*this, key);
}

}  // namespace fedpress
