// Text for people: messages, logs and tables.

#ifndef FEDPRESS_CORE_TEXT_H_
#define FEDPRESS_CORE_TEXT_H_

#include <charconv>
#include <chrono>
#include <cstdint>
#include <ctime>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "fedpress/status.h"

namespace fedpress {

// In double quotes, with control characters and invalid UTF-8 escaped and very long text cut, so
// that text from outside cannot forge a log line or steer a terminal.
std::string Quoted(std::string_view text);

// Checks a name that will stand unquoted in logs: 1 to `max_bytes` bytes of printable UTF-8, with
// no double quote, backslash or space at either end. `what` is for example "client name".
Status CheckPlainName(std::string_view what, std::string_view name, size_t max_bytes);

// The offset of the first character that is not well-formed, or npos.
size_t FindInvalidUtf8(std::string_view text);

std::string Lowercase(std::string_view text);
std::string_view Trimmed(std::string_view text);
std::string Joined(std::span<const std::string> items);  // "a, b, c"

// What lies between the separators, empty items included. So there is always one at least.
std::vector<std::string_view> Split(std::string_view text, char separator);

// "; did you mean "x"?" for the candidate that `word` most likely misspells; failing that,
// "; expected one of a, b, c" if the list is short, or nothing.
std::string Suggestion(std::string_view word, std::span<const std::string> candidates);

std::string Counted(uint64_t count, std::string_view noun);  // "1 file", "2 files"
std::string HumanBytes(uint64_t bytes);                      // "1.27 MB", in powers of 1000
std::string UtcText(std::time_t time);                       // "2030-01-31T12:00:00Z"

// Reads "90s", "10 m", "1.5h" or "1h30m". Units are ms, s, m, h and d, or those words in full.
Result<std::chrono::milliseconds> ParseDuration(std::string_view text);

// Nothing unless all of `text` is the number.
template <typename Number>
std::optional<Number> ParseWhole(std::string_view text, int base = 10) {
  Number number = 0;
  const char* start = text.data();
  const auto [end, error] = std::from_chars(start, start + text.size(), number, base);
  return error == std::errc() && end == start + text.size() ? std::optional(number) : std::nullopt;
}

}  // namespace fedpress

#endif  // FEDPRESS_CORE_TEXT_H_
