#include "server/config/task_config.h"

#include <algorithm>
#include <sstream>

#include "core/config_json.h"
#include "core/errors.h"
#include "core/text.h"
#include "core/toml_reader.h"

namespace fedpress {
namespace {

constexpr int kMaxConfigDepth = 16;  // Well within what Protocol Buffers will parse.

Result<ConfigValue> ToConfigValue(const toml::node& node, int depth) {
  if (depth > kMaxConfigDepth) return InvalidArgument("values may nest {} deep", kMaxConfigDepth);
  if (const auto* table = node.as_table()) {
    Config config;
    for (const auto& [key, item] : *table) {
      ASSIGN_OR_RETURN(ConfigValue value, ToConfigValue(item, depth + 1));
      config.entries.push_back({std::string(key.str()), std::move(value)});
    }
    return ConfigValue{std::move(config)};
  }
  if (const auto* list = node.as_array()) {
    std::vector<ConfigValue> items;
    for (const toml::node& item : *list) {
      ASSIGN_OR_RETURN(items.emplace_back(), ToConfigValue(item, depth + 1));
    }
    return ConfigValue{std::move(items)};
  }
  if (node.is_boolean()) return ConfigValue{node.ref<bool>()};
  if (node.is_integer()) return ConfigValue{node.ref<int64_t>()};
  if (node.is_floating_point()) return ConfigValue{node.ref<double>()};
  if (node.is_string()) return ConfigValue{node.ref<std::string>()};
  std::ostringstream date;
  date << toml::toml_formatter(node);
  return ConfigValue{date.str()};
}

// As Config::Find, but quick in a large table, since ToConfigValue gives keys in order.
const ConfigValue* FindInSorted(const Config& config, const std::string& key) {
  const auto found = std::ranges::lower_bound(config.entries, key, {}, &ConfigEntry::key);
  return found != config.entries.end() && found->key == key ? &found->value : nullptr;
}

// Tables are merged key by key, so that changing one key leaves its siblings.
void Merge(const ConfigValue& change, ConfigValue& target) {
  const auto* changes = std::get_if<Config>(&change.value);
  auto* table = std::get_if<Config>(&target.value);
  if (changes == nullptr || table == nullptr) {
    target = change;
    return;
  }
  for (auto& [key, value] : table->entries) {
    if (const ConfigValue* inner = FindInSorted(*changes, key)) Merge(*inner, value);
  }
}

// The first key of `changes` that `base` lacks, or "".
std::string UnknownKey(const Config& changes, const Config& base) {
  for (const auto& [key, value] : changes.entries) {
    const ConfigValue* known = FindInSorted(base, key);
    if (known == nullptr) return key;
    const auto* inner = std::get_if<Config>(&value.value);
    const auto* table = std::get_if<Config>(&known->value);
    if (inner == nullptr || table == nullptr) continue;
    if (const std::string deeper = UnknownKey(*inner, *table); !deeper.empty())
      return fmt::format("{}.{}", key, deeper);
  }
  return "";
}

Config ReadEntries(TomlReader& table) {
  const toml::table* entries = table.FreeTable("config");
  const auto value =
      entries != nullptr ? table.Check("config", ToConfigValue(*entries, 0)) : std::nullopt;
  return value ? std::get<Config>(value->value) : Config();
}

}  // namespace

TaskConfig TaskConfig::Read(TomlReader& job_table) {
  TaskConfig config;
  const Config first = ReadEntries(job_table);
  config.Change(1, first);
  for (TomlReader* change : job_table.Tables("schedule")) {
    const auto round =
        static_cast<uint32_t>(change->Integer("from_round", 2, UINT32_MAX).value_or(0));
    if (round == 0) change->Fail("from_round", "required, as in from_round = 10");
    if (config.changes_.contains(round))
      change->Fail("from_round", "another change has this round");
    const Config entries = ReadEntries(*change);
    if (entries.entries.empty())
      change->Fail("config", "required, as in config.learning_rate = 0.01");
    if (const std::string key = UnknownKey(entries, first); !key.empty()) {
      change->Fail("config", "job.config has no " + Quoted(key) + " to change");
    }
    config.Change(round, entries);
  }
  return config;
}

void TaskConfig::Change(uint32_t round, const Config& entries) {
  std::map<std::string, ConfigValue>& change = changes_[round];
  for (const auto& [key, value] : entries.entries) change.insert_or_assign(key, value);
}

std::string TaskConfig::JsonOf(const std::string& key, uint32_t round) const {
  Config alone;
  for (auto change = changes_.begin(); change != changes_.upper_bound(round); ++change) {
    const auto found = change->second.find(key);
    if (found == change->second.end()) continue;
    if (alone.entries.empty()) alone.entries.push_back({key, {}});
    Merge(found->second, alone.entries.front().value);
  }
  return ToJson(alone);
}

Result<ConfigValue> TaskConfig::Parse(const std::string& key, const ConfigChange& change) {
  ASSIGN_OR_RETURN(const toml::table document, ParseToml(change.toml, "its value"));
  if (!document.contains(key)) return InvalidArgument("it has no value");
  return ToConfigValue(document.at(key), 1);
}

Config TaskConfig::At(uint32_t round, const ConfigChanges& by_hook) const {
  std::map<std::string, ConfigValue> latest;
  std::map<std::string, uint32_t> set_from;
  for (const auto& [key, change] : by_hook) {
    if (change.from_round > round || change.replaced != JsonOf(key, change.from_round)) continue;
    if (Result<ConfigValue> value = Parse(key, change); value.ok()) {
      latest[key] = *std::move(value);
      set_from[key] = change.from_round;
    }
  }
  for (auto change = changes_.begin(); change != changes_.upper_bound(round); ++change) {
    for (const auto& [key, value] : change->second) {
      if (change->first > set_from[key]) Merge(value, latest[key]);
    }
  }
  Config config;
  for (const auto& [key, value] : latest) config.entries.push_back({key, value});
  return config;
}

}  // namespace fedpress
