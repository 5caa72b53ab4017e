#include "core/toml_overrides.h"

#include <unistd.h>

#include <charconv>
#include <map>
#include <optional>
#include <utility>

#include "core/text.h"

namespace fedpress {
namespace {

std::optional<toml::table> ParseOneEntry(const std::string& key, const std::string& value,
                                         const std::string& origin) {
  try {
    toml::table table = toml::parse(key + " = " + value, origin);
    if (table.size() == 1) return table;
  } catch (const toml::parse_error&) {  // NOLINT(bugprone-empty-catch): callers say what is wrong.
  }
  return std::nullopt;
}

// Nodes are moved, since a copy would forget where they came from.
Status Graft(toml::table& branch, toml::node& target) {
  const auto entry = branch.begin();
  const toml::key& key = entry->first;
  toml::node& value = entry->second;
  toml::node* existing = nullptr;
  size_t index = 0;
  if (toml::array* list = target.as_array()) {
    const auto [end, error] = std::from_chars(key.begin(), key.end(), index);
    if (error != std::errc() || end != key.end() || index >= list->size()) {
      return InvalidArgument("expected a position from 0 in a list of {}, got {}", list->size(),
                             Quoted(key.str()));
    }
    existing = list->get(index);
  } else if (toml::table* table = target.as_table()) {
    existing = table->get(key);
  } else {
    return InvalidArgument("what comes before {} is not a table", Quoted(key.str()));
  }

  if (existing != nullptr && value.is_table() && !value.as_table()->is_inline())
    return Graft(*value.as_table(), *existing);
  value.visit([&](auto& node) {
    if (toml::array* list = target.as_array()) {
      list->replace(list->cbegin() + static_cast<ptrdiff_t>(index), std::move(node));
    } else {
      target.as_table()->insert_or_assign(key, std::move(node));
    }
  });
  return {};
}

std::string Replaced(std::string text, std::string_view from, std::string_view to) {
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size()))
    text.replace(at, from.size(), to);
  return text;
}

// By name, of those that start with `prefix`.
std::map<std::string, std::string> Variables(std::string_view prefix) {
  std::map<std::string, std::string> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const size_t equals = text.find('=');
    if (text.starts_with(prefix))
      variables.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  return variables;
}

}  // namespace

Result<Override> Override::Parse(std::string_view setting, std::string origin) {
  const size_t equals = setting.find('=');
  if (equals == std::string_view::npos)
    return InvalidArgument("{}: expected key=value, as in job.rounds=50, got {}", origin,
                           Quoted(setting));
  return Override{std::string(setting.substr(0, equals)), std::string(setting.substr(equals + 1)),
                  std::move(origin)};
}

std::vector<Override> OverridesFromEnvironment(std::string_view prefix) {
  std::vector<Override> overrides;
  for (const auto& [name, value] : Variables(prefix)) {
    if (name.find("__") == std::string::npos) continue;
    overrides.push_back({Replaced(Lowercase(name.substr(prefix.size())), "__", "."), value, name});
  }
  return overrides;
}

Status CheckNoNearMiss(std::string_view prefix, const std::set<std::string>& keys) {
  for (const auto& [name, value] : Variables(prefix)) {
    const std::string rest = Lowercase(name.substr(prefix.size()));
    for (const std::string& key : keys) {
      const size_t dot = key.find('.');
      if (dot == std::string::npos || rest != Replaced(key, ".", "_")) continue;
      return InvalidArgument("{} would have no effect; to set {}, write {}", name, key,
                             std::string(name).insert(prefix.size() + dot, "_"));
    }
  }
  return {};
}

Status Apply(const Override& change, toml::table& document) {
  const std::string value(Trimmed(change.value));
  if (change.key.find_first_of("\r\n") != std::string::npos ||
      !ParseOneEntry(change.key, "0", "")) {
    return InvalidArgument("{}: expected a key such as job.rounds, got {}", change.origin,
                           Quoted(change.key));
  }
  const bool is_toml = ParseOneEntry("value", value, "").has_value();
  std::optional<toml::table> branch =
      ParseOneEntry(change.key, is_toml ? value : TomlString(value), change.origin);
  if (!branch) return InvalidArgument("{}: expected UTF-8, got {}", change.origin, Quoted(value));
  return Within(Graft(*branch, document), "{}: {}", change.origin, Trimmed(change.key));
}

}  // namespace fedpress
