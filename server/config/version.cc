#include "server/config/version.h"

#include <utility>

#include <fmt/format.h>

#include "core/text.h"

namespace fedpress {
namespace {

// "2.5rc1" as "2.5-rc.1". Python puts a development release before the others, as a number does.
std::string WithoutPythonSuffix(std::string_view text) {
  for (const auto& [suffix, word] : {std::pair<std::string_view, std::string_view>{".dev", "0"},
                                     {"a", "alpha"},
                                     {"b", "beta"},
                                     {"rc", "rc"}}) {
    const size_t at = text.find(suffix);
    if (at == std::string_view::npos || text.find('-') != std::string_view::npos) continue;
    if (const auto number = ParseWhole<uint64_t>(text.substr(at + suffix.size())))
      return fmt::format("{}-{}.{}", text.substr(0, at), word, *number);
  }
  return std::string(text);
}

}  // namespace

std::optional<AppVersion> AppVersion::Parse(std::string_view text) {
  text = Trimmed(text);
  if (text.starts_with('v') || text.starts_with('V')) text.remove_prefix(1);
  const std::string plain = WithoutPythonSuffix(text.substr(0, text.find('+')));
  const size_t hyphen = plain.find('-');

  AppVersion version;
  for (const std::string_view part : Split(std::string_view(plain).substr(0, hyphen), '.')) {
    const std::optional<uint64_t> number = ParseWhole<uint64_t>(part);
    if (!number) return std::nullopt;
    version.numbers_.push_back(*number);
  }
  while (!version.numbers_.empty() && version.numbers_.back() == 0) version.numbers_.pop_back();
  if (hyphen == std::string::npos) return version;

  version.is_release_ = false;
  for (const std::string_view part : Split(std::string_view(plain).substr(hyphen + 1), '.')) {
    constexpr std::string_view kLetters = "0123456789abcdefghijklmnopqrstuvwxyz-";
    if (part.empty() || Lowercase(part).find_first_not_of(kLetters) != std::string::npos)
      return std::nullopt;
    if (const std::optional<uint64_t> number = ParseWhole<uint64_t>(part)) {
      version.pre_release_.emplace_back(*number);
    } else {
      version.pre_release_.emplace_back(std::string(part));
    }
  }
  return version;
}

}  // namespace fedpress
