#include "server/enrolment/id_token.h"

#include <algorithm>
#include <vector>

#include <cjose/jws.h>
#include <openssl/err.h>

#include "core/errors.h"
#include "core/text.h"
#include "server/enrolment/base64url.h"
#include "server/enrolment/json_fields.h"

namespace fedpress {
namespace {

using Json = nlohmann::json;

constexpr double kLeewaySeconds = 60;  // Between the provider's clock and the server's.

Json DecodedPart(std::string_view part) {
  return Json::parse(FromBase64Url(part).value_or(""), nullptr, /*allow_exceptions=*/false);
}

Status CheckHeader(const Json& header, const ProviderConfig& provider) {
  const std::string algorithm = TextFieldOf(header, "alg");
  if (std::ranges::count(provider.algorithms, algorithm) == 0) {
    return Unauthenticated("the ID token's algorithm is {}, and the server takes {}",
                           Quoted(algorithm), Joined(provider.algorithms));
  }
  if (header.contains("crit"))
    return Unauthenticated("the ID token has critical extensions, which the server does not know");
  // Access and logout tokens have the same issuer and keys, and say what they are like this.
  if (const std::string type = TextFieldOf(header, "typ"); Lowercase(type).ends_with("+jwt"))
    return Unauthenticated("expected an ID token, got a token of type {}", Quoted(type));
  return {};
}

bool IsSignedByOneOf(const ProviderKeys::Keys& keys, std::string_view token, const Json& header) {
  const std::string id = TextFieldOf(header, "kid");
  const std::string algorithm = TextFieldOf(header, "alg");
  const bool is_signed = std::ranges::any_of(*keys, [&](const ProviderKeys::SigningKey& key) {
    if (key.key == nullptr || (!id.empty() && !key.id.empty() && key.id != id) ||
        (!key.algorithm.empty() && key.algorithm != algorithm))
      return false;
    const std::unique_ptr<cjose_jws_t, OpenSslDeleter<cjose_jws_release>> parsed(
        cjose_jws_import(token.data(), token.size(), nullptr));
    return parsed && cjose_jws_verify(parsed.get(), key.key.get(), nullptr);
  });
  ERR_clear_error();
  return is_signed;
}

Status CheckSignature(std::string_view token, const Json& header, ProviderKeys& provider,
                      const std::stop_token& stop) {
  const Time began = std::chrono::steady_clock::now();
  ASSIGN_OR_RETURN(const ProviderKeys::Keys usual, provider.Usual(stop));
  if (IsSignedByOneOf(usual, token, header)) return {};
  ASSIGN_OR_RETURN(const ProviderKeys::Keys newest, provider.Newer(began, stop));
  if (newest != usual && IsSignedByOneOf(newest, token, header)) return {};
  const std::string id = TextFieldOf(header, "kid");
  const auto named = std::ranges::find(*newest, id, &ProviderKeys::SigningKey::id);
  if (!id.empty() && named != newest->end() && named->key == nullptr) {
    return Unauthenticated(
        "the server cannot use the key {} of {}: it is malformed, too weak, or no RSA or EC key "
        "for signatures",
        Quoted(id), provider.config().issuer);
  }
  return Unauthenticated("the ID token is not signed by a key of {}", provider.config().issuer);
}

Status CheckAudience(const Json& claims, const ProviderConfig& provider) {
  const auto is_listed = [&](const std::string& audience) {
    return std::ranges::count(provider.audiences, audience) > 0;
  };
  std::vector<std::string> audiences;
  for (const Json& audience : FieldOf(claims, "aud"))  // A string is a range of itself.
    audiences.push_back(audience.is_string() ? audience.get<std::string>() : "");
  if (FieldOf(claims, "aud").is_object() || std::ranges::none_of(audiences, is_listed)) {
    return Unauthenticated("the ID token is for the audience {}, which the server does not list",
                           Quoted(Joined(audiences)));
  }
  if (std::ranges::all_of(audiences, is_listed) || is_listed(TextFieldOf(claims, "azp"))) return {};
  return Unauthenticated("the ID token is for other audiences too, and was not issued to this app");
}

Status CheckTimes(const Json& claims, std::time_t now) {
  const Json& expires = FieldOf(claims, "exp");
  if (!expires.is_number()) return Unauthenticated("the ID token has no expiry");
  if (const double past = static_cast<double>(now) - expires.get<double>(); past >= kLeewaySeconds)
    return Unauthenticated("the ID token expired {:.0f} s ago", past);
  for (const char* name : {"nbf", "iat"}) {
    const Json& start = FieldOf(claims, name);
    if (start.is_null() ||
        (start.is_number() && start.get<double>() <= static_cast<double>(now) + kLeewaySeconds))
      continue;
    return Unauthenticated("the ID token is not valid yet, by its {}; the server's clock says {}",
                           name, UtcText(now));
  }
  return {};
}

// A claim that is absent, or is a list or an object, grants nothing.
Result<Grant::Attributes> AttributesIn(const Json& claims, const ProviderConfig& provider) {
  Grant::Attributes attributes;
  for (const auto& [attribute, claim] : provider.attributes) {
    const Json& value = FieldOf(claims, claim);
    if (value.is_string()) attributes[attribute] = value.get<std::string>();
    if (value.is_boolean() || value.is_number()) attributes[attribute] = value.dump();
  }
  const Status fit = Grant::Check(attributes);
  if (!fit.ok()) return Unauthenticated("the ID token's claims do not fit: {}", fit.message());
  return attributes;
}

}  // namespace

// The claims come before the signature, so that a stale or misdirected token never causes a fetch.
Result<SignedInUser> VerifyIdToken(std::string_view token,
                                   std::span<const std::shared_ptr<ProviderKeys>> providers,
                                   std::time_t now, const std::stop_token& stop) {
  token = Trimmed(token);
  const std::vector<std::string_view> parts = Split(token, '.');
  const Json header = DecodedPart(parts[0]);
  const Json claims = parts.size() == 3 ? DecodedPart(parts[1]) : Json();
  if (!header.is_object() || !claims.is_object() || !IsSafeForCjose(parts[2]))
    return Unauthenticated("expected an ID token, which is a signed JWT of three parts");

  SignedInUser user{TextFieldOf(claims, "iss"), TextFieldOf(claims, "sub")};
  const auto found = std::ranges::find_if(
      providers, [&](const auto& provider) { return provider->config().issuer == user.issuer; });
  if (found == providers.end())
    return Unauthenticated("no [[enrolment.provider]] has the issuer {}", Quoted(user.issuer));
  const ProviderConfig& provider = (*found)->config();
  RETURN_IF_ERROR(CheckHeader(header, provider));
  RETURN_IF_ERROR(CheckAudience(claims, provider));
  RETURN_IF_ERROR(CheckTimes(claims, now));
  if (user.subject.empty()) return Unauthenticated("the ID token has no subject");
  RETURN_IF_ERROR(CheckSignature(token, header, **found, stop));
  ASSIGN_OR_RETURN(user.attributes, AttributesIn(claims, provider));
  return user;
}

}  // namespace fedpress
