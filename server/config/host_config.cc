#include "server/config/host_config.h"

#include <algorithm>
#include <array>
#include <set>
#include <sstream>

#include "core/errors.h"
#include "core/text.h"

namespace fedpress {
namespace {

constexpr std::array kHostTables = {"server",  "https",       "tls",      "limits",
                                    "cluster", "submissions", "enrolment"};

// A running server can change the keys that start with one of these.
constexpr std::array kLiveKeys = {"server.address",
                                  "server.keep_checkpoints",
                                  "https.url",
                                  "https.origins",
                                  "https.piece_lifetime",
                                  "tls.admins",
                                  "tls.relays",
                                  "tls.client",
                                  "tls.ca_key",
                                  "tls.server_ca",
                                  "limits.requests_per_second",
                                  "cluster.relay_timeout",
                                  "submissions.",
                                  "enrolment."};

// Each value as TOML, by its dotted key.
std::map<std::string, std::string> SettingsOf(const HostConfig& config) {
  std::map<std::string, std::string> settings;
  const toml::table tables = *ParseToml(config.tables, "");
  for (const auto& [name, table] : tables) {
    for (const auto& [key, value] : *table.as_table()) {
      settings[fmt::format("{}.{}", name.str(), key.str())] =
          (std::ostringstream() << toml::node_view(value)).str();
    }
  }
  return settings;
}

}  // namespace

toml::table TakeHostTables(toml::table& document) {
  toml::table taken;
  for (const char* name : kHostTables) {
    if (toml::table* table = document[name].as_table()) {
      taken.insert(name, std::move(*table));
      document.erase(name);
    }
  }
  return taken;
}

std::vector<std::string> ChangedKeys(const HostConfig& before, const HostConfig& after) {
  std::vector<std::pair<std::string, std::string>> differing;
  std::ranges::set_symmetric_difference(SettingsOf(before), SettingsOf(after),
                                        std::back_inserter(differing));
  std::set<std::string> keys;
  for (const auto& [key, value] : differing) keys.insert(key);
  return {keys.begin(), keys.end()};
}

Status CheckMayReload(const HostConfig& before, const HostConfig& after) {
  std::vector<std::string> keys = ChangedKeys(before, after);
  std::erase_if(keys, [](const std::string& key) {
    return std::ranges::any_of(kLiveKeys, [&](const char* live) { return key.starts_with(live); });
  });
  if (keys.empty()) return {};
  return FailedPrecondition("only a restart can change {}", Joined(keys));
}

}  // namespace fedpress
