// The job file's [enrolment] table. It is the host's, and relays do not get it.

#ifndef FEDPRESS_SERVER_CONFIG_ENROLMENT_CONFIG_H_
#define FEDPRESS_SERVER_CONFIG_ENROLMENT_CONFIG_H_

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/http.h"
#include "server/auth/tls_config.h"

namespace fedpress {

// An OpenID Connect provider, whose ID tokens a device may enrol with.
struct ProviderConfig {
  bool operator==(const ProviderConfig&) const = default;

  std::string issuer;
  std::vector<std::string> audiences;
  std::vector<std::string> algorithms;
  std::optional<Path> ca;                         // Without it, the system's authorities.
  std::map<std::string, std::string> attributes;  // The claim that gives each.
  std::chrono::seconds sign_in_every = std::chrono::days(30);
  std::chrono::seconds refresh_keys_every = std::chrono::hours(1);
  std::string where;
};

struct EnrolmentConfig {
  // The authority's files go into `tls`, since they are read with the other certificates.
  static EnrolmentConfig Read(TomlReader& table, const Path& folder, TlsConfig& tls);

  std::chrono::seconds certificate_lifetime = std::chrono::days(7);
  std::chrono::seconds renewal_grace = std::chrono::days(180);
  size_t max_per_second = 200;
  size_t max_per_address = 10;  // Also in a second.
  std::vector<ProviderConfig> providers;
};

// A URL from which a provider's keys may be taken: with TLS, or else on this machine. The result
// is only its origin.
Result<Url> ParseProviderOrigin(const std::string& url);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_CONFIG_ENROLMENT_CONFIG_H_
