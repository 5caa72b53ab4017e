#include "server/config/misplaced_keys.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <map>

#include <fmt/format.h>

namespace fedpress {
namespace {

// Settings whose names apps use for their own training too.
constexpr std::array<std::string_view, 38> kAppWords = {
    "address",   "best",          "beta1",        "beta2",    "bits",     "client",   "clients",
    "clip_norm", "command",       "config",       "delta",    "epsilon",  "every",    "goal",
    "key",       "learning_rate", "max_examples", "max_norm", "model",    "momentum", "mu",
    "name",      "noise",         "patience",     "range",    "schedule", "seed",     "tau",
    "threads",   "timeout",       "trim",         "origins",  "proxies",  "tls",      "url",
    "authority", "provider",      "max_rounds"};

bool IsLikelyTheApps(const std::string& key, const toml::table& neighbours) {
  // Either alone is an optimizer's, but together they ask for differential privacy.
  if (key == "clip_norm" || key == "epsilon") {
    return !neighbours.contains("clip_norm") ||
           !(neighbours.contains("epsilon") || neighbours.contains("noise_multiplier"));
  }
  return std::ranges::count(kAppWords, key) > 0;
}

std::vector<std::string> FindIn(const toml::table& document, const std::string& file,
                                const std::set<std::string>& settings, const toml::table* table,
                                const std::string& table_name) {
  if (table == nullptr) return {};
  std::map<std::string, std::string> home_of;
  for (const std::string& setting : settings) {
    if (std::ranges::count(setting, '.') != 1) continue;
    const size_t dot = setting.find('.');
    home_of.emplace(setting.substr(dot + 1), setting.substr(0, dot));
  }
  TomlReader reader(table, file, table_name);
  const auto warn = [&](const std::string& key, const std::string& home, std::string_view setting,
                        const toml::node& value) {
    // The same value in both places is a copy that the app is meant to get.
    const toml::node* real = document[home][setting].node();
    if (real != nullptr && toml::array{*real} == toml::array{value}) return;
    reader.Warn(
        key, fmt::format("this does not set {0}.{1}; for that, move it to [{0}]", home, setting));
  };
  for (const auto& [name, value] : *table) {
    const std::string key(name.str());
    const auto home = home_of.find(key);
    if (home != home_of.end() && !IsLikelyTheApps(key, *table)) warn(key, home->second, key, value);
    if (!value.is_table()) continue;
    for (const auto& [inner, inner_value] : *value.as_table()) {  // As in `server.insecure = true`.
      if (settings.contains(fmt::format("{}.{}", key, inner.str())))
        warn(key, key, inner.str(), inner_value);
    }
  }
  return reader.Warnings();
}

}  // namespace

std::vector<std::string> FindMisplacedKeys(const toml::table& document, const std::string& file,
                                           const std::set<std::string>& settings) {
  std::vector<std::string> warnings;
  for (const char* name : {"job.config", "selection.require", "selection.require_verified"}) {
    std::ranges::move(FindIn(document, file, settings, document.at_path(name).as_table(), name),
                      std::back_inserter(warnings));
  }
  return warnings;
}

}  // namespace fedpress
