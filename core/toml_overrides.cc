#include "core/toml_overrides.h"

#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <optional>
#include <utility>

#include "core/errors.h"
#include "core/text.h"

namespace fedpress {
namespace {

constexpr size_t kMaxOriginBytes = 200;

std::optional<toml::table> ParseOneEntry(const std::string& key, const std::string& value,
                                         const std::string& origin) {
  Result<toml::table> table = ParseTomlSetting(key + " = " + value, origin);
  if (!table.ok() || table->size() != 1) return std::nullopt;
  return *std::move(table);
}

// Nodes are moved, since a copy would forget where they came from.
Status Graft(toml::table& branch, bool was_bare_text, toml::node& target) {
  const auto entry = branch.begin();
  const toml::key& key = entry->first;
  toml::node& value = entry->second;
  toml::node* existing = nullptr;
  size_t index = 0;
  if (toml::array* list = target.as_array()) {
    index = ParseWhole<size_t>(key.str()).value_or(SIZE_MAX);
    if (index >= list->size()) {
      return InvalidArgument("expected a position from 0 in a list of {}, got {}", list->size(),
                             Quoted(key.str()));
    }
    existing = list->get(index);
  } else if (toml::table* table = target.as_table()) {
    existing = table->get(key);
  } else {
    return InvalidArgument("what comes before {} is not a table", Quoted(key.str()));
  }

  if (toml::table* deeper = value.as_table(); deeper != nullptr && !deeper->is_inline()) {
    if (existing != nullptr) return Graft(*deeper, was_bare_text, *existing);
    if (deeper->contains("0"))
      return InvalidArgument("the file has no list {} to pick from", Quoted(key.str()));
  } else if (was_bare_text && existing != nullptr &&
             (existing->is_number() || existing->is_boolean())) {
    return InvalidArgument("expected {}, as in the file, got {}",
                           existing->is_number() ? "a number such as 0.1" : "true or false",
                           Quoted(value.value_or(std::string())));
  }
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
  return Override{std::string(Trimmed(setting.substr(0, equals))),
                  std::string(setting.substr(equals + 1)), std::move(origin)};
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
      const std::string single = Replaced(key, ".", "_");
      const bool is_within = key.ends_with(".config") && rest.starts_with(single + "_");
      if (key == single || (rest != single && !is_within)) continue;
      std::string meant =
          Replaced(key, ".", "__") + (is_within ? "_" : "") + rest.substr(single.size());
      std::ranges::transform(meant, meant.begin(), ::toupper);
      return InvalidArgument("{} would have no effect; write {}{}", name, prefix, meant);
    }
  }
  return {};
}

Status Apply(const Override& change, toml::table& document) {
  const std::string value(Trimmed(change.value));
  // An environment variable's name is its key, and may be as long.
  const std::string_view origin = std::string_view(change.origin).substr(0, kMaxOriginBytes);
  RETURN_IF_ERROR(Within(CheckTomlDepth(change.key), "{}", origin));
  if (change.key.find_first_of("\r\n") != std::string::npos ||
      !ParseOneEntry(change.key, "0", "")) {
    return InvalidArgument("{}: expected a key such as job.rounds, got {}", origin,
                           Quoted(change.key));
  }
  if (FindInvalidUtf8(value) != std::string_view::npos)
    return InvalidArgument("{}: expected UTF-8, got {}", origin, Quoted(value));
  // Text with many dots is just text, but deep brackets must not pass as that.
  const bool is_toml =
      ParseOneEntry("value", value, "") ||
      ((value.starts_with('[') || value.starts_with('{')) && !CheckTomlDepth(value).ok());
  const std::string text = is_toml ? value : TomlString(value);
  RETURN_IF_ERROR(Within(CheckTomlDepth(change.key + " = " + text), "{}", origin));
  std::optional<toml::table> branch = ParseOneEntry(change.key, text, change.origin);
  if (!branch) return InvalidArgument("{}: expected a value, got {}", origin, Quoted(value));
  return Within(Graft(*branch, !is_toml, document), "{}: {}", change.origin, change.key);
}

}  // namespace fedpress
