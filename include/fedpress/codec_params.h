#ifndef FEDPRESS_CODEC_PARAMS_H_
#define FEDPRESS_CODEC_PARAMS_H_

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <cstdio>
#include <functional>
#include <initializer_list>
#include <map>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>

#include "fedpress/status.h"

namespace fedpress {
namespace internal {

// Nothing unless all of `text` is the number, in whatever locale the app runs.
template <typename T>
std::optional<T> ParseNumber(std::string_view text) {
  T value{};
#ifdef __cpp_lib_to_chars
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  const bool is_whole = error == std::errc() && end == text.data() + text.size();
#else  // The libc++ of Android, Apple and Emscripten has no from_chars for fractions.
  std::istringstream in{std::string(text)};
  in.imbue(std::locale::classic());
  const bool is_whole = !text.starts_with('+') && in >> std::noskipws >> value && in.eof();
#endif
  return is_whole ? std::optional(value) : std::nullopt;
}

}  // namespace internal

// The settings in a codec spec: "quant:bits=4,axis=0" has bits and axis. Keys and values are in
// lower case. Each getter gives `fallback` for an absent key, and a failure that names the key for
// a wrong value.
class CodecParams {
 public:
  using Values = std::map<std::string, std::string, std::less<>>;

  CodecParams() = default;
  explicit CodecParams(Values values) : values_(std::move(values)) {}

  const Values& values() const { return values_; }
  bool Has(std::string_view key) const { return values_.contains(key); }

  // Fails if there is any other key.
  Status AllowOnly(std::initializer_list<std::string_view> keys) const {
    for (const auto& [key, value] : values_) {
      if (std::ranges::count(keys, key) > 0) continue;
      return {StatusCode::kInvalidArgument,
              "unknown setting \"" + key + "\"; this codec takes " + List(keys)};
    }
    return {};
  }

  Result<int64_t> Integer(std::string_view key, int64_t fallback, int64_t min, int64_t max) const {
    return InRange(key, fallback, min, max, "a whole number");
  }

  Result<double> Number(std::string_view key, double fallback, double min, double max) const {
    return InRange(key, fallback, min, max, "a number");
  }

  // One of `choices`, of which the first is the default.
  Result<std::string> Choice(std::string_view key,
                             std::initializer_list<std::string_view> choices) const {
    const auto found = values_.find(key);
    if (found == values_.end()) return std::string(*choices.begin());
    if (std::ranges::count(choices, found->second) > 0) return found->second;
    return Mismatch(*found, "one of " + List(choices));
  }

 private:
  template <typename T>
  Result<T> InRange(std::string_view key, T fallback, T min, T max, const std::string& kind) const {
    const auto found = values_.find(key);
    if (found == values_.end()) return fallback;
    const std::optional<T> value = internal::ParseNumber<T>(found->second);
    if (value && *value >= min && *value <= max) return *value;
    return Mismatch(*found, kind + " from " + Text(min) + " to " + Text(max));
  }

  static std::string Text(int64_t number) { return std::to_string(number); }
  static std::string Text(double number) {
    std::array<char, 32> text{};
    std::snprintf(text.data(), text.size(), "%.15g", number);
    return text.data();
  }

  static std::string List(std::initializer_list<std::string_view> words) {
    std::string list;
    for (const std::string_view word : words) list.append(list.empty() ? "" : ", ").append(word);
    return list.empty() ? "no settings" : list;
  }

  static Status Mismatch(const Values::value_type& setting, const std::string& expected) {
    return {StatusCode::kInvalidArgument,
            setting.first + " must be " + expected + ", got \"" + setting.second + "\""};
  }

  Values values_;
};

}  // namespace fedpress

#endif  // FEDPRESS_CODEC_PARAMS_H_
