#include "client/transport/connection_options.h"

#include <charconv>

#include <openssl/evp.h>

#include "core/errors.h"
#include "core/pem.h"
#include "core/report.h"

namespace fedpress {
namespace {

// A percent sign that two hex digits do not follow stands for itself.
std::string PercentDecoded(std::string_view text) {
  std::string decoded;
  while (!text.empty()) {
    uint8_t byte = 0;
    const char* start = text.data();
    const bool is_escape = text.size() >= 3 && text[0] == '%' &&
                           std::from_chars(start + 1, start + 3, byte, 16).ptr == start + 3;
    decoded += is_escape ? static_cast<char>(byte) : text[0];
    text.remove_prefix(is_escape ? 3 : 1);
  }
  return decoded;
}

std::string Base64(const std::string& bytes) {
  std::string text((bytes.size() + 2) / 3 * 4 + 1, '\0');
  text.resize(EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                              reinterpret_cast<const unsigned char*>(bytes.data()),
                              static_cast<int>(bytes.size())));
  return text;
}

}  // namespace

Result<Proxy> Proxy::Parse(std::string_view url) {
  constexpr std::string_view kScheme = "http://";
  const Status bad = InvalidArgument("expected http://host:port or http://user:password@host:port");
  if (!url.starts_with(kScheme)) return bad;
  url.remove_prefix(kScheme.size());
  if (url.ends_with('/')) url.remove_suffix(1);
  const size_t at = url.rfind('@');
  const Result<Address> address = Address::Parse(url.substr(at + 1));
  if (!address.ok()) return bad;
  const std::string login = PercentDecoded(at == std::string_view::npos ? "" : url.substr(0, at));
  return Proxy{*address, login.empty() ? "" : "Basic " + Base64(login)};
}

Status CheckConnectionOptions(const ClientOptions& options) {
  RETURN_IF_ERROR(Within(Address::ParseList(options.server).status(), "server"));
  if (options.insecure || !options.name.empty()) {
    RETURN_IF_ERROR(Within(CheckClientName(options.name), "name"));
  }
  if (!options.server_name.empty())
    RETURN_IF_ERROR(Within(CheckHost(options.server_name), "server_name"));
  if (!options.proxy.empty())
    RETURN_IF_ERROR(Within(Proxy::Parse(options.proxy).status(), "proxy"));
  if (!(options.min_noise_multiplier >= 0))
    return InvalidArgument("min_noise_multiplier: expected a number from 0, got {}",
                           options.min_noise_multiplier);
  if (options.insecure) return {};
  if (options.ca.empty() && options.certificate.empty() && options.key.empty()) {
    return InvalidArgument(
        "expected ca, certificate and key, which `fedpress enroll` makes, or insecure = true");
  }
  RETURN_IF_ERROR(CheckCertificate({options.ca, "ca"}));
  if (!options.peer_ca.empty()) RETURN_IF_ERROR(CheckCertificate({options.peer_ca, "peer_ca"}));
  return CheckKeyPair({options.certificate, "certificate"}, {options.key, "key"});
}

}  // namespace fedpress
