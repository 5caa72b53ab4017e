#include "server/config/https_config.h"

#include <algorithm>

#include "core/errors.h"
#include "core/text.h"
#include "core/toml_reader.h"

namespace fedpress {
namespace {

// Each string of the list may itself be a list with commas.
std::vector<std::string> ItemsOf(TomlReader& table, const std::string& key) {
  std::vector<std::string> items;
  for (const std::string& text :
       table.TextList(key, /*may_be_empty=*/true).value_or(std::vector<std::string>())) {
    for (const std::string_view item : Split(text, ',')) {
      if (!Trimmed(item).empty()) items.emplace_back(Trimmed(item));
    }
  }
  return items;
}

Result<std::string> ParseOrigin(const std::string& text) {
  if (text == "*") return text;
  ASSIGN_OR_RETURN(const Url url, Url::Parse(text));
  if (url.path.empty()) return url.Origin();
  return InvalidArgument("an origin has no path; write {}", Quoted(url.Origin()));
}

void ReadLifetime(TomlReader& table, const std::string& key, std::chrono::seconds& lifetime) {
  lifetime = std::chrono::ceil<std::chrono::seconds>(table.Duration(key).value_or(lifetime));
  if (lifetime < std::chrono::seconds(1) || lifetime > std::chrono::days(7))
    table.Fail(key, "must be from 1 s to 7 d");
}

}  // namespace

HttpsConfig HttpsConfig::Read(TomlReader& server, TomlReader& table, bool is_insecure) {
  HttpsConfig config;
  if (const std::string listen = server.Text("https").value_or(""); IsUrl(listen)) {
    server.Fail("https",
                R"(expected where to listen, as in "0.0.0.0:8443"; a URL goes in https.url)");
  } else if (!Trimmed(listen).empty()) {
    config.listen = server.Check("https", Address::Parse(listen));
  }
  for (const std::string& text : ItemsOf(table, "url")) {
    if (const auto url = table.Check("url", Url::Parse(text))) config.urls.push_back(*url);
  }
  if (!is_insecure && !std::ranges::all_of(config.urls, &Url::has_tls))
    table.Fail("url", "expected https://, since clients' tokens must not travel in the clear");
  config.has_tls = table.Boolean("tls").value_or(!is_insecure);
  if (config.has_tls && is_insecure)
    table.Fail("tls", "server.insecure turns TLS off at both doors");

  for (const std::string& text : ItemsOf(table, "proxies")) {
    if (const auto proxy = table.Check("proxies", Network::Parse(text)))
      config.proxies.push_back(*proxy);
  }
  config.proxy_protocol = table.Boolean("proxy_protocol").value_or(false);
  if (config.proxy_protocol && config.proxies.empty())
    table.Fail("proxy_protocol", "it is believed only from https.proxies, which lists none");
  for (const std::string& text : ItemsOf(table, "origins")) {
    if (const auto origin = table.Check("origins", ParseOrigin(text)))
      config.origins.push_back(*origin);
  }
  ReadLifetime(table, "token_lifetime", config.token_lifetime);
  ReadLifetime(table, "piece_lifetime", config.piece_lifetime);
  return config;
}

bool HttpsConfig::IsProxy(const std::string& host) const {
  return std::ranges::any_of(proxies, [&](const Network& proxy) { return proxy.Contains(host); });
}

}  // namespace fedpress
