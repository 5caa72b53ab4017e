#include "server/config/enrolment_config.h"

#include <algorithm>

#include "core/errors.h"
#include "core/network.h"
#include "core/report.h"
#include "core/text.h"
#include "core/toml_reader.h"

namespace fedpress {
namespace {

using std::chrono::seconds;

void ReadSpan(TomlReader& table, const std::string& key, seconds shortest, seconds& span) {
  span = std::chrono::ceil<seconds>(table.Duration(key).value_or(span));
  if (span < shortest) table.Fail(key, fmt::format("must be at least {} s", shortest.count()));
}

// With a shared secret, or none, whoever can check a token could also make one.
std::vector<std::string> ReadAlgorithms(TomlReader& table) {
  const std::vector<std::string> known = {"RS256", "RS384", "RS512", "PS256", "PS384",
                                          "PS512", "ES256", "ES384", "ES512"};
  std::vector<std::string> algorithms =
      table.TextList("algorithms").value_or(std::vector<std::string>{"RS256", "ES256"});
  for (const std::string& name : algorithms) {
    if (std::ranges::count(known, name) > 0) continue;
    table.Fail("algorithms",
               fmt::format("expected some of {}, got {}", Joined(known), Quoted(name)));
  }
  return algorithms;
}

ProviderConfig ReadProvider(TomlReader& table, const Path& folder) {
  ProviderConfig provider{.where = table.Where("issuer")};
  provider.issuer = Trimmed(table.Text("issuer").value_or(""));
  if (provider.issuer.empty()) {
    table.Fail("issuer", R"(required, as in issuer = "https://accounts.example.org")");
  } else if (provider.issuer.find("/.well-known/") != std::string::npos) {
    table.Fail("issuer", "leave out /.well-known/ and what follows it");
  } else if (table.Check("issuer", Url::Parse(provider.issuer))) {
    table.Check("issuer", ParseProviderOrigin(provider.issuer));
  }
  for (const std::string& audience : table.TextList("audience").value_or(provider.audiences))
    provider.audiences.emplace_back(Trimmed(audience));
  if (provider.audiences.empty() || std::ranges::count(provider.audiences, "") > 0)
    table.Fail("audience", "required: the client id that the app has at the provider");
  provider.algorithms = ReadAlgorithms(table);
  if (const auto ca = table.Text("ca")) provider.ca = table.PathFrom("ca", *ca, folder);
  provider.attributes = table.TextTable("attributes").value_or(provider.attributes);
  if (const Status plain = CheckAttributes(provider.attributes); !plain.ok())
    table.Fail("attributes", plain.message());
  ReadSpan(table, "sign_in_every", seconds(1), provider.sign_in_every);
  ReadSpan(table, "refresh_keys_every", seconds(1), provider.refresh_keys_every);
  return provider;
}

}  // namespace

EnrolmentConfig EnrolmentConfig::Read(TomlReader& table, const Path& folder, TlsConfig& tls) {
  constexpr int64_t kMostPerSecond = 1'000'000;
  const auto path = [&](const std::string& key, const std::string& fallback) {
    const std::string text = table.Text(key).value_or(fallback);
    if (text.empty()) table.Fail(key, "expected a path, got an empty string");
    return table.PathFrom(key, text, folder);
  };
  tls.enrolment = {path("authority", "tls/enrolment.crt"),
                   path("authority_key", "tls/enrolment.key"), table.Where("authority")};

  EnrolmentConfig config;
  ReadSpan(table, "certificate_lifetime", seconds(2), config.certificate_lifetime);
  if (config.certificate_lifetime > std::chrono::days(365))
    table.Fail("certificate_lifetime", "must be at most 365 d");
  ReadSpan(table, "renewal_grace", seconds(0), config.renewal_grace);
  config.max_per_second =
      table.Integer("max_per_second", 1, kMostPerSecond).value_or(config.max_per_second);
  config.max_per_address =
      table.Integer("max_per_address", 1, kMostPerSecond).value_or(config.max_per_address);
  for (TomlReader* entry : table.Tables("provider")) {
    ProviderConfig provider = ReadProvider(*entry, folder);
    if (std::ranges::count(config.providers, provider.issuer, &ProviderConfig::issuer) > 0)
      entry->Fail("issuer", R"(it is listed twice; for several apps, write audience = ["a", "b"])");
    config.providers.push_back(std::move(provider));
  }
  return config;
}

Result<Url> ParseProviderOrigin(const std::string& url) {
  ASSIGN_OR_RETURN(Url origin, Url::Parse(SplitUrl(url).origin));
  const std::string& host = origin.address.host;
  if (origin.has_tls || host == "localhost" || host == "::1" ||
      Network::Parse("127.0.0.0/8")->Contains(host))
    return origin;
  return InvalidArgument("expected https://, since http:// is only for this machine, got {}",
                         Quoted(url));
}

}  // namespace fedpress
