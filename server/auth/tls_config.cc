#include "server/auth/tls_config.h"

#include <algorithm>

#include <fmt/core.h>
#include <openssl/objects.h>

#include "core/report.h"
#include "core/text.h"
#include "core/toml_reader.h"
#include "server/auth/names.h"

namespace fedpress {
namespace {

NameAttributes ReadAttributes(TomlReader& table, const std::string& key) {
  NameAttributes attributes = table.TextTable(key).value_or(NameAttributes());
  for (const auto& [name, value] : attributes) {
    if (TrimmedName(value) != value)
      table.Warn(key, "the space at the start or end of " + Quoted(value) + " must match too");
    if (OBJ_txt2nid(name.c_str()) != NID_undef) continue;
    table.Fail(key, fmt::format("expected attributes such as CN, O and OU, got {}", Quoted(name)));
  }
  return attributes;
}

// A slip here grants nothing, so it is only warned of.
std::vector<std::string> ReadListedNames(TomlReader& table, const std::string& key) {
  std::vector<std::string> names =
      table.TextList(key, /*may_be_empty=*/true).value_or(std::vector<std::string>());
  for (const std::string& name : names) {
    if (const Status plain = CheckClientName(name); !plain.ok()) {
      table.Warn(key, "no certificate can have this name: " + plain.message());
    } else if (names.size() == 1 && name.find(',') != std::string::npos) {
      table.Warn(key, Quoted(name) + R"( is one name; write several as ["a", "b"])");
    }
  }
  return names;
}

OutsideClient ReadOutsideClient(TomlReader& table, const Path& folder) {
  const std::optional<std::string> ca = table.Text("ca");
  OutsideClient client{.name = table.Text("name").value_or(""),
                       .ca = table.PathFrom("ca", ca.value_or(""), folder),
                       .subject = ReadAttributes(table, "subject"),
                       .issuer = ReadAttributes(table, "issuer"),
                       .where = table.Where("ca")};
  if (const Status plain = CheckClientName(client.name); !plain.ok())
    table.Fail("name", plain.message());
  if (!ca) table.Fail("ca", "required: the PEM file of the authority that must have signed");
  if (client.subject.empty() && !client.IsPattern()) {
    table.Fail("subject", R"(required, as in subject = { CN = "a" }, unless the name has {cn})");
  }
  return client;
}

}  // namespace

TlsConfig TlsConfig::Read(TomlReader& table, const Path& folder) {
  TlsConfig config;
  const auto optional_path = [&](const std::string& key, const std::string& fallback) {
    config.where[key] = table.Where(key);
    const std::string path = table.Text(key).value_or(fallback);
    return path.empty() ? std::nullopt : std::optional(table.PathFrom(key, path, folder));
  };
  const auto path = [&](const std::string& key, const std::string& fallback) {
    const std::optional<Path> stated = optional_path(key, fallback);
    if (!stated) table.Fail(key, "expected a path, got an empty string");
    return stated.value_or(Path());
  };
  config.ca = optional_path("ca", "tls/ca.crt");
  config.ca_key = path("ca_key", "tls/ca.key");
  config.certificate = path("certificate", "tls/server.crt");
  config.key = path("key", "tls/server.key");
  config.server_ca = optional_path("server_ca", "");
  if (!config.server_ca) config.server_ca = config.ca;
  config.revoked = path("revoked", "tls/revoked.toml");
  config.admins = ReadListedNames(table, "admins");
  config.relays = ReadListedNames(table, "relays");
  for (const std::string& name : config.relays) {
    if (HasName(config.admins, name)) table.Fail("relays", Quoted(name) + " is in tls.admins too");
  }
  for (TomlReader* client : table.Tables("client"))
    config.clients.push_back(ReadOutsideClient(*client, folder));
  if (!config.ca && config.clients.empty())
    table.Fail("ca", "without it, [[tls.client]] must say who may connect");
  return config;
}

bool TlsConfig::KeepsName(const std::string& name) const {
  return std::ranges::any_of(
      clients, [&](const OutsideClient& client) { return IsSameName(client.name, name); });
}

}  // namespace fedpress
