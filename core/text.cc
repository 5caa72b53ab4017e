#include "core/text.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>
#include <vector>

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/errors.h"
#include "fedpress/codec_params.h"

namespace fedpress {
namespace {

constexpr size_t kMaxQuotedBytes = 300;
constexpr size_t kMaxListedCandidates = 16;

size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), size_t{0});
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replace = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replace, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

// Zero for an unknown unit.
double MillisecondsIn(std::string_view unit) {
  struct Unit {
    std::array<std::string_view, 5> names;
    double milliseconds;
  };
  static constexpr std::array<Unit, 5> kUnits = {{
      {{"ms", "msec", "millisecond", "milliseconds"}, 1},
      {{"s", "sec", "secs", "second", "seconds"}, 1e3},
      {{"m", "min", "mins", "minute", "minutes"}, 60e3},
      {{"h", "hr", "hrs", "hour", "hours"}, 3600e3},
      {{"d", "day", "days"}, 86400e3},
  }};
  for (const auto& [names, milliseconds] : kUnits) {
    if (!unit.empty() && std::ranges::count(names, unit) > 0) return milliseconds;
  }
  return 0;
}

}  // namespace

std::string Quoted(std::string_view text) {
  // A copy, because fmt's escaping may look a few bytes past a view that ends inside a character.
  const std::string shown(text.substr(0, kMaxQuotedBytes));
  return fmt::format("{:?}{}", shown, text.size() > shown.size() ? "..." : "");
}

Status CheckPlainName(std::string_view what, std::string_view name, size_t max_bytes) {
  if (name.empty() || name.size() > max_bytes) {
    return InvalidArgument("a {} must have 1 to {} bytes, but {} has {}", what, max_bytes,
                           Quoted(name), name.size());
  }
  if (FindInvalidUtf8(name) != std::string_view::npos) {
    return InvalidArgument("a {} must be UTF-8, and not an encoding such as Windows-1252, got {}",
                           what, Quoted(name));
  }
  if (Quoted(name) != fmt::format("\"{}\"", name) || Trimmed(name) != name) {
    return InvalidArgument(
        "a {} must be printable text with no double quote, backslash or outer space, got {}", what,
        Quoted(name));
  }
  return {};
}

size_t FindInvalidUtf8(std::string_view text) {
  static constexpr std::array<uint32_t, 5> kLeastOfLength = {0, 0, 0x80, 0x800, 0x10000};
  for (size_t at = 0; at < text.size();) {
    const size_t start = at;
    const auto lead = static_cast<unsigned char>(text[at++]);
    const auto length = static_cast<size_t>(std::countl_one(lead));
    if (length == 0) continue;
    if (length == 1 || length > 4) return start;
    uint32_t code = lead & (0x7fU >> length);
    for (; at < start + length; ++at) {
      if (at == text.size() || (text[at] & 0xc0) != 0x80) return start;
      code = (code << 6) | (text[at] & 0x3f);
    }
    const bool is_surrogate = code >= 0xd800 && code <= 0xdfff;
    if (code < kLeastOfLength.at(length) || code > 0x10ffff || is_surrogate) return start;
  }
  return std::string_view::npos;
}

std::string Lowercase(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');  // Whatever the app's locale.
  }
  return lower;
}

std::string_view Trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

std::vector<std::string_view> Split(std::string_view text, char separator) {
  std::vector<std::string_view> items;
  for (size_t start = 0, end = 0; end != std::string_view::npos; start = end + 1) {
    end = text.find(separator, start);
    items.push_back(text.substr(start, end - start));
  }
  return items;
}

std::string Joined(std::span<const std::string> items) {
  return fmt::format("{}", fmt::join(items, ", "));
}

std::string Suggestion(std::string_view word, std::span<const std::string> candidates) {
  const std::string typed = Lowercase(word.substr(0, kMaxQuotedBytes));
  const std::string* nearest = nullptr;
  size_t best = std::max<size_t>(2, typed.size() / 2) + 1;
  for (const std::string& candidate : candidates) {
    const std::string lower = Lowercase(candidate);
    size_t distance = EditDistance(typed, lower);
    // "timeout" means "round_timeout", though many letters are missing.
    if (typed.size() >= 4 && lower.find(typed) != std::string::npos) {
      distance = std::min<size_t>(distance, 2);
    }
    if (distance < best) {
      best = distance;
      nearest = &candidate;
    }
  }
  if (nearest != nullptr) return fmt::format("; did you mean {}?", Quoted(*nearest));
  if (candidates.empty() || candidates.size() > kMaxListedCandidates) return "";
  std::vector<std::string> quoted;
  for (const std::string& candidate : candidates) quoted.push_back(Quoted(candidate));
  return "; expected one of " + Joined(quoted);
}

std::string UtcText(std::time_t time) {
  const std::tm utc = fmt::gmtime(time);  // Formatting this would bring in the C++ locales.
  return fmt::format("{:04}-{:02}-{:02}T{:02}:{:02}:{:02}Z", utc.tm_year + 1900, utc.tm_mon + 1,
                     utc.tm_mday, utc.tm_hour, utc.tm_min, utc.tm_sec);
}

std::string Counted(uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string HumanBytes(uint64_t bytes) {
  if (bytes < 1000) return fmt::format("{} B", bytes);
  auto value = static_cast<double>(bytes) / 1000;
  for (const char* unit : {"kB", "MB", "GB", "TB"}) {
    if (value < 999.5) return fmt::format("{:.3g} {}", value, unit);
    value /= 1000;
  }
  return fmt::format("{:.0f} PB", value);
}

Result<std::chrono::milliseconds> ParseDuration(std::string_view text) {
  constexpr double kTenYears = 3650 * 86400e3;
  const std::string lower = Lowercase(text);
  std::string_view rest = Trimmed(lower);
  double total = 0;
  do {
    const std::string_view digits = rest.substr(0, rest.find_first_not_of(".0123456789"));
    const double amount = internal::ParseNumber<double>(digits).value_or(-1);
    rest = Trimmed(rest.substr(digits.size()));
    const std::string_view unit = rest.substr(0, rest.find_first_of(" .0123456789"));
    if (!(amount >= 0) || MillisecondsIn(unit) == 0) {
      return InvalidArgument(R"(expected a duration such as "90s", "10m" or "1.5h", got {})",
                             Quoted(text));
    }
    total += amount * MillisecondsIn(unit);
    rest = Trimmed(rest.substr(unit.size()));
  } while (!rest.empty());
  if (total > kTenYears) return InvalidArgument("{} is more than ten years", Quoted(text));
  return std::chrono::milliseconds(std::llround(total));
}

}  // namespace fedpress
