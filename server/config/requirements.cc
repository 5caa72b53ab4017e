#include "server/config/requirements.h"

#include <algorithm>
#include <array>
#include <optional>
#include <sstream>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/errors.h"
#include "core/text.h"
#include "core/toml_reader.h"
#include "server/auth/names.h"
#include "server/config/version.h"

namespace fedpress {
namespace {

bool IsComparison(std::string_view condition) {
  return condition.starts_with('<') || condition.starts_with('>');
}

// For comparisons, as in ">=2.1, <3". Fails if they are not that.
Result<bool> Compare(const std::string& condition, const std::optional<AppVersion>& version) {
  bool holds = version.has_value();
  std::istringstream parts(condition);
  for (std::string text; std::getline(parts, text, ',');) {
    const std::string_view part = Trimmed(text);
    const bool or_equal = part.find('=') == 1;
    const auto bound =
        IsComparison(part) ? AppVersion::Parse(part.substr(or_equal ? 2 : 1)) : std::nullopt;
    if (!bound)
      return InvalidArgument(R"(expected comparisons such as ">=2.1, <3", got {})",
                             Quoted(condition));
    holds = holds && ((part[0] == '<' ? version < bound : version > bound) ||
                      (or_equal && version == bound));
  }
  return holds;
}

// Text that a client would have to state letter by letter, though it reads like more than that.
bool LooksLikeExpression(std::string_view condition) {
  const std::string_view start = Trimmed(condition);
  const auto starts_with = [&](std::string_view sign) { return start.starts_with(sign); };
  return start != condition || condition.find_first_of(",|*") != std::string_view::npos ||
         std::ranges::any_of(std::array{"=", "!=", "~", "^", "≥", "≤"}, starts_with);
}

// "eu or uk". What would not show plainly, such as an empty text, is quoted.
std::string DescribeConditions(const std::vector<std::string>& conditions) {
  std::vector<std::string> shown;
  shown.reserve(conditions.size());
  for (const std::string& condition : conditions) {
    const bool is_plain = CheckPlainName("condition", condition, condition.size()).ok();
    shown.push_back(is_plain ? condition : Quoted(condition));
  }
  return fmt::format("{}", fmt::join(shown, " or "));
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
      if (IsComparison(condition)) {
        values.Check(name, Compare(condition, std::nullopt));
      } else if (LooksLikeExpression(condition)) {
        values.Warn(name,
                    fmt::format(R"(clients must state exactly {}; a comparison starts with < )"
                                R"(or >, and a choice is written ["a", "b"])",
                                Quoted(condition)));
      }
    }
  }
  return requirements;
}

Status Requirements::Check(const std::map<std::string, std::string>& attributes,
                           std::string_view has) const {
  for (const auto& [name, conditions] : conditions_) {
    const auto stated = attributes.find(name);
    const auto holds = [&](const std::string& condition) {
      return IsComparison(condition) ? *Compare(condition, AppVersion::Parse(stated->second))
                                     : IsSameName(condition, stated->second);
    };
    if (stated != attributes.end() && std::ranges::any_of(conditions, holds)) continue;
    return FailedPrecondition("the job takes only clients whose {} is {}, and this one {} {}",
                              Quoted(name), DescribeConditions(conditions), has,
                              stated == attributes.end() ? "none" : Quoted(stated->second));
  }
  return {};
}

}  // namespace fedpress
