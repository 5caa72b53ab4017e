#include "server/enrolment/provider_keys.h"

#include <httplib.h>

#include <algorithm>

#include "core/errors.h"
#include "core/http.h"
#include "core/system_authorities.h"
#include "core/text.h"
#include "server/enrolment/base64url.h"
#include "server/enrolment/json_fields.h"
#include "server/system/httplib_versions.h"

namespace fedpress {
namespace {

using namespace std::chrono_literals;

constexpr auto kPauseBetweenFetches = 2s;
constexpr auto kFetchTimeout = 4s;
constexpr auto kLongestOverdue = 24h;
constexpr size_t kMostDocumentBytes = 1 << 20;
constexpr size_t kMostKeys = 100;
constexpr size_t kFewestRsaBits = 2048;

Result<nlohmann::json> GetJson(const std::string& url, const std::optional<Path>& ca,
                               const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const Url origin, ParseProviderOrigin(url));
  const std::string path = SplitUrl(url).target;
  if (!std::ranges::all_of(path, [](char letter) { return letter > ' ' && letter <= '~'; }))
    return Unavailable("{} is no URL", Quoted(url));
  httplib::Client client(origin.Origin());
  SendPathsUnencoded(client);
  client.set_connection_timeout(kFetchTimeout);
  client.set_read_timeout(kFetchTimeout);
  client.set_write_timeout(kFetchTimeout);
  if (ca) {
    client.set_ca_cert_path(ca->string());
  } else if (const auto paths = SystemAuthoritiesUnknownToOpenSsl()) {
    client.set_ca_cert_path(paths->bundle, paths->folder);
  }

  std::string body;
  const Time deadline = std::chrono::steady_clock::now() + kFetchTimeout;
  const httplib::Result answer = client.Get(path, [&](const char* data, size_t size) {
    body.append(data, size);
    return body.size() <= kMostDocumentBytes && !stop.stop_requested() &&
           std::chrono::steady_clock::now() < deadline;
  });
  if (body.size() > kMostDocumentBytes)
    return Unavailable("{} has more than {}", Quoted(url), HumanBytes(kMostDocumentBytes));
  if (IsUntrustedServer(answer.error()))
    return Unavailable("{} has a certificate that is not trusted for it", Quoted(url));
  if (!answer) return Unavailable("{} does not answer: {}", Quoted(url), to_string(answer.error()));
  if (answer->status != 200)
    return Unavailable("{} answers with HTTP status {}", Quoted(url), answer->status);
  nlohmann::json document = nlohmann::json::parse(body, nullptr, /*allow_exceptions=*/false);
  if (!document.is_object()) return Unavailable("{} is no JSON object", Quoted(url));
  return document;
}

// Null for a key that is malformed, not for signatures, too weak, or of a kind not used here.
std::shared_ptr<const cjose_jwk_t> SigningKeyIn(const nlohmann::json& jwk) {
  const std::string kind = TextFieldOf(jwk, "kty");
  if ((kind != "RSA" && kind != "EC") || (jwk.contains("use") && TextFieldOf(jwk, "use") != "sig"))
    return nullptr;
  nlohmann::json public_part;
  for (const char* name : {"kty", "n", "e", "crv", "x", "y"}) {
    if (jwk.contains(name)) public_part[name] = TextFieldOf(jwk, name);
  }
  for (const char* name : {"n", "e", "x", "y"}) {
    if (!IsSafeForCjose(TextFieldOf(jwk, name))) return nullptr;
  }
  const std::string text = public_part.dump();
  cjose_jwk_t* imported = cjose_jwk_import(text.data(), text.size(), nullptr);
  if (imported == nullptr) return nullptr;
  std::shared_ptr<const cjose_jwk_t> key(imported, cjose_jwk_release);
  if (kind == "RSA" && cjose_jwk_get_keysize(imported, nullptr) < kFewestRsaBits) return nullptr;
  return key;
}

}  // namespace

Result<ProviderKeys::Keys> ProviderKeys::Usual(const std::stop_token& stop) {
  const Time due = std::chrono::steady_clock::now() - config_.refresh_keys_every;
  Result<Keys> fresh = Newer(due, stop);
  const MutexLock lock(mutex_);
  return !fresh.ok() && keys_ != nullptr && fetched_at_ > due - kLongestOverdue ? keys_ : fresh;
}

Result<ProviderKeys::Keys> ProviderKeys::Newer(Time since, const std::stop_token& stop) {
  const Time now = std::chrono::steady_clock::now();
  MutexLock lock(mutex_);
  if (keys_ != nullptr && fetched_at_ >= since) return keys_;
  if (now < next_fetch_) {
    RETURN_IF_ERROR(trouble_);
    return Unavailable("the keys of {} are being fetched", config_.issuer);
  }
  next_fetch_ = Time::max();
  lock.Unlock();
  const Result<Keys> fetched = Fetch(stop);
  lock.Relock();
  next_fetch_ = std::chrono::steady_clock::now() + kPauseBetweenFetches;
  trouble_ = fetched.ok() ? Status()
                          : Unavailable("the server cannot get the provider's keys: {}",
                                        fetched.status().message());
  RETURN_IF_ERROR(trouble_);
  fetched_at_ = now;
  return keys_ = *fetched;
}

Result<ProviderKeys::Keys> ProviderKeys::Fetch(const std::stop_token& stop) const {
  std::string base = config_.issuer;
  if (base.ends_with('/')) base.pop_back();
  ASSIGN_OR_RETURN(const nlohmann::json discovery,
                   GetJson(base + "/.well-known/openid-configuration", config_.ca, stop));
  if (const std::string issuer = TextFieldOf(discovery, "issuer"); issuer != config_.issuer)
    return Unavailable("{} calls itself {}", Quoted(config_.issuer), Quoted(issuer));
  const std::string url = TextFieldOf(discovery, "jwks_uri");
  ASSIGN_OR_RETURN(const Url origin, Within(ParseProviderOrigin(url), "its jwks_uri"));
  if (!origin.has_tls && ParseProviderOrigin(base)->has_tls)
    return Unavailable("its jwks_uri has no TLS: {}", Quoted(url));
  ASSIGN_OR_RETURN(const nlohmann::json set, GetJson(url, config_.ca, stop));
  const nlohmann::json& listed = FieldOf(set, "keys");
  if (!listed.is_array() || listed.size() > kMostKeys)
    return Unavailable("{} is no list of at most {} keys", Quoted(url), kMostKeys);
  auto keys = std::make_shared<std::vector<SigningKey>>();
  for (const nlohmann::json& jwk : listed)
    keys->push_back({TextFieldOf(jwk, "kid"), TextFieldOf(jwk, "alg"), SigningKeyIn(jwk)});
  return keys;
}

}  // namespace fedpress
