#include "server/job/requirements.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <sstream>

#include <fmt/format.h>

#include "core/errors.h"
#include "core/text.h"
#include "core/toml_reader.h"

namespace fedpress {
namespace {

using Version = std::vector<uint64_t>;

// "2.10.0" and "v2.10" are the same, and come after "2.9". Nothing for other text.
std::optional<Version> ParseVersion(std::string_view text) {
  if (text.starts_with('v')) text.remove_prefix(1);
  Version version;
  for (const char *next = text.data(), *end = next + text.size();; ++next) {
    const auto [rest, error] = std::from_chars(next, end, version.emplace_back());
    next = rest;
    if (error != std::errc() || (next != end && *next != '.')) return std::nullopt;
    if (next == end) break;
  }
  while (!version.empty() && version.back() == 0) version.pop_back();
  return version;
}

bool IsComparison(std::string_view condition) {
  return condition.starts_with('<') || condition.starts_with('>');
}

// For comparisons, as in ">=2.1, <3". Fails if they are not that.
Result<bool> Compare(const std::string& condition, const std::optional<Version>& version) {
  bool holds = version.has_value();
  std::istringstream parts(condition);
  for (std::string text; std::getline(parts, text, ',');) {
    const std::string_view part = Trimmed(text);
    const bool or_equal = part.find('=') == 1;
    const auto bound =
        IsComparison(part) ? ParseVersion(Trimmed(part.substr(or_equal ? 2 : 1))) : std::nullopt;
    if (!bound)
      return InvalidArgument(R"(expected comparisons such as ">=2.1, <3", got {})",
                             Quoted(condition));
    holds = holds && ((part[0] == '<' ? version < bound : version > bound) ||
                      (or_equal && version == bound));
  }
  return holds;
}

}  // namespace

Requirements Requirements::Read(TomlReader& table, const std::string& key) {
  Requirements requirements;
  const toml::table* names = table.FreeTable(key);
  if (names == nullptr) return requirements;
  TomlReader& values = table.Table(key);
  for (const auto& [attribute, node] : *names) {
    const std::string name(attribute.str());
    const std::vector<std::string>& conditions = requirements.conditions_[name] =
        values.TextList(name).value_or(std::vector<std::string>());
    for (const std::string& condition : conditions) {
      if (IsComparison(condition)) values.Check(name, Compare(condition, std::nullopt));
    }
  }
  return requirements;
}

Status Requirements::Check(const std::map<std::string, std::string>& attributes) const {
  for (const auto& [name, conditions] : conditions_) {
    const auto stated = attributes.find(name);
    const auto holds = [&](const std::string& condition) {
      return IsComparison(condition) ? *Compare(condition, ParseVersion(stated->second))
                                     : condition == stated->second;
    };
    if (stated != attributes.end() && std::ranges::any_of(conditions, holds)) continue;
    return FailedPrecondition("the job takes only clients whose {} is {}, and this one states {}",
                              Quoted(name), fmt::join(conditions, " or "),
                              stated == attributes.end() ? "none" : Quoted(stated->second));
  }
  return {};
}

}  // namespace fedpress
