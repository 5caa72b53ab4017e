#include "server/auth/grant.h"

#include <memory>

#include <openssl/x509v3.h>

#include "core/crypto.h"
#include "core/errors.h"
#include "core/http.h"
#include "core/report.h"
#include "core/text.h"

namespace fedpress {
namespace {

constexpr std::string_view kDevicePrefix = "device:";
constexpr std::string_view kUserPrefix = "user:";
constexpr size_t kNameDigits = 32;

// Each fact is a URI "fedpress:KEY=VALUE", with both parts percent-encoded.
constexpr std::string_view kFactScheme = "fedpress:";
constexpr std::string_view kAttributeKey = "attribute.";
constexpr std::string_view kVoucherKey = "vouched.";

bool HasShape(std::string_view name, std::string_view prefix) {
  return name.starts_with(prefix) && name.size() == prefix.size() + kNameDigits &&
         name.find_first_not_of("0123456789abcdef", prefix.size()) == std::string_view::npos;
}

std::map<std::string, std::string> FactsIn(const X509& certificate) {
  const std::unique_ptr<GENERAL_NAMES, OpenSslDeleter<GENERAL_NAMES_free>> names(
      static_cast<GENERAL_NAMES*>(
          X509_get_ext_d2i(&certificate, NID_subject_alt_name, nullptr, nullptr)));
  std::map<std::string, std::string> facts;
  for (int i = 0; i < sk_GENERAL_NAME_num(names.get()); ++i) {
    int kind = 0;
    const auto* value = static_cast<ASN1_STRING*>(
        GENERAL_NAME_get0_value(sk_GENERAL_NAME_value(names.get(), i), &kind));
    if (kind != GEN_URI) continue;
    const std::string uri(value->data, value->data + value->length);
    if (!uri.starts_with(kFactScheme)) continue;
    const auto parts = Split(std::string_view(uri).substr(kFactScheme.size()), '=');
    if (parts.size() == 2) facts[PercentDecoded(parts[0])] = PercentDecoded(parts[1]);
  }
  return facts;
}

}  // namespace

std::string DeviceName(const DeviceKey& key) { return std::string(kDevicePrefix) + key.Id(); }

// An issuer is a URL, and so has no line break.
std::string UserName(const std::string& issuer, const std::string& subject) {
  return std::string(kUserPrefix) + Sha256(issuer + "\n" + subject).substr(0, kNameDigits);
}

bool IsEnrolledName(std::string_view name) {
  return HasShape(name, kDevicePrefix) || HasShape(name, kUserPrefix);
}

// Doors and secure rounds take 16 kB of certificates, and encoding may triple a text.
Status Grant::Check(const Attributes& attributes) {
  constexpr size_t kMostBytes = 2000;
  RETURN_IF_ERROR(CheckAttributes(attributes));
  size_t bytes = 0;
  for (const auto& [name, value] : attributes) bytes += name.size() + value.size();
  if (bytes <= kMostBytes) return {};
  return InvalidArgument("granted attributes may have {} bytes in all, got {}", kMostBytes, bytes);
}

Result<Grant> Grant::In(const X509& certificate) {
  const X509_NAME* subject = X509_get_subject_name(&certificate);
  const std::vector<std::string> names = ValuesOf(subject, "CN");
  const std::optional<DeviceKey> key = DeviceKey::Of(certificate);
  if (!key || names.size() != 1 || X509_NAME_entry_count(subject) != 1 ||
      !(names[0] == DeviceName(*key) || HasShape(names[0], kUserPrefix)))
    return Unauthenticated("an enrolment authority may not sign for {}", NameText(subject));

  std::map<std::string, std::string> facts = FactsIn(certificate);
  Grant grant{.name = names[0],
              .invitation = facts["invitation"],
              .provider = facts["provider"],
              .enrolled_at = ParseWhole<std::time_t>(facts["enrolled"]).value_or(0)};
  for (const auto& [fact, value] : facts) {
    if (fact.starts_with(kAttributeKey))
      grant.attributes[fact.substr(kAttributeKey.size())] = value;
    if (fact.starts_with(kVoucherKey)) grant.vouched_by.insert(fact.substr(kVoucherKey.size()));
  }
  return grant;
}

std::string Grant::AsAlternativeNames() const {
  std::vector<std::string> uris;
  const auto add = [&](const std::string& key, const std::string& value) {
    uris.push_back(
        fmt::format("URI:{}{}={}", kFactScheme, PercentEncoded(key), PercentEncoded(value)));
  };
  if (!invitation.empty()) add("invitation", invitation);
  if (!provider.empty()) add("provider", provider);
  add("enrolled", std::to_string(enrolled_at));
  for (const auto& [attribute, value] : attributes)
    add(std::string(kAttributeKey) + attribute, value);
  for (const std::string& fingerprint : vouched_by)
    add(std::string(kVoucherKey) + fingerprint, "1");
  return Joined(uris);
}

}  // namespace fedpress
