#include "client/transport/connection_options.h"

#include <algorithm>
#include <vector>

#include "core/crypto.h"
#include "core/errors.h"
#include "core/http.h"
#include "core/report.h"

namespace fedpress {
namespace {

Status CheckServer(const ClientOptions& options) {
  if (!IsUrl(options.server)) {
    RETURN_IF_ERROR(Address::ParseList(options.server).status());
    if (!options.http && !options.sign) return {};
    return InvalidArgument(
        "{} needs a URL, since gRPC does its own TLS; `fedpress enroll --https` makes credentials "
        "with one",
        options.http ? "an HTTP client" : "a signing callback");
  }
  ASSIGN_OR_RETURN(const std::vector<Url> urls, Url::ParseList(options.server));
  if (options.insecure || std::ranges::all_of(urls, &Url::has_tls)) return {};
  return InvalidArgument("expected https://, since http:// is only for insecure = true");
}

Status CheckKeyForEnrolment(const ClientOptions& options) {
  if (!options.name.empty())
    return InvalidArgument("name: a client that enrols is given its name by the server");
  if (options.key.empty() || PublicKeyOf(options.key)) return {};
  return InvalidArgument("key is not a PEM key without a passphrase: {}",
                         WhyNotPem(options.key, "PRIVATE KEY"));
}

Signer SignerFor(const ClientOptions& options, const std::string& certificate,
                 const std::string& key) {
  if (!options.sign) return SignerWith(key);
  return [&](std::string_view message) -> Result<std::string> {
    Result<std::string> signature = options.sign(message);
    if (!signature.ok())
      return Unauthenticated("the signing callback has failed: {}", signature.status().message());
    if (certificate.empty() ||
        CertificateChain::FromPem(certificate).HasSigned(message, *signature))
      return signature;
    return Unauthenticated(
        "the signing callback's signature does not fit the certificate; expected ECDSA in DER or "
        "RSA PKCS #1 v1.5, both over SHA-256, or Ed25519");
  };
}

}  // namespace

bool Enrols(const ClientOptions& options) {
  return !options.insecure && options.certificate.empty() &&
         (!options.invitation.empty() || options.id_token);
}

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
  return Proxy{*address, login, login.empty() ? "" : "Basic " + Base64(login)};
}

Status CheckConnectionOptions(const ClientOptions& options, bool may_lack_key) {
  RETURN_IF_ERROR(Within(CheckServer(options), "server"));
  if (options.insecure && !options.invitation.empty())
    return InvalidArgument("an invitation is for a server with TLS, and insecure is set");
  if (options.insecure || !options.name.empty()) {
    RETURN_IF_ERROR(Within(CheckClientName(options.name), "name"));
  }
  if (!options.server_name.empty())
    RETURN_IF_ERROR(Within(CheckHost(options.server_name), "server_name"));
  if (!options.proxy.empty())
    RETURN_IF_ERROR(Within(Proxy::Parse(options.proxy).status(), "proxy"));
  for (const auto& [name, noise] : {std::pair{"min_noise_multiplier", options.min_noise_multiplier},
                                    {"min_distributed_noise", options.min_distributed_noise}}) {
    if (!(noise >= 0)) return InvalidArgument("{}: expected a number from 0, got {}", name, noise);
  }
  const bool is_url = IsUrl(options.server);
  if (!options.insecure && options.ca.empty() && options.certificate.empty() &&
      options.key.empty() && !Enrols(options)) {
    return InvalidArgument(
        "expected ca, certificate and key, which `fedpress enroll` makes, or insecure = true");
  }
  if (is_url ? !options.ca.empty() : !options.insecure)
    RETURN_IF_ERROR(CheckServerAuthorities({options.ca, "ca"}));
  if (options.insecure) return {};
  if (!options.peer_ca.empty()) RETURN_IF_ERROR(CheckCertificate({options.peer_ca, "peer_ca"}));
  if (!options.key.empty() && options.sign)
    return InvalidArgument("give a key or a signing callback, not both");
  if (Enrols(options)) return CheckKeyForEnrolment(options);
  if (options.certificate.empty() && options.key.empty())
    return InvalidArgument("expected a certificate, or an invitation or id_token to enrol with");
  if (!is_url || !options.key.empty())
    return CheckKeyPair({options.certificate, "certificate"}, {options.key, "key"});
  if (!options.sign && !may_lack_key)
    return InvalidArgument("expected a key, or a signing callback");
  return CheckCertificate({options.certificate, "certificate"});
}

Status CheckIsForGrpc(const ClientOptions& options, std::string_view who) {
  if (Enrols(options))
    return InvalidArgument("this is an invitation for devices, and not for {}", who);
  if (!IsUrl(options.server)) return {};
  return InvalidArgument("server: {} dials the gRPC port, as host:port, and not a URL", who);
}

Signer SignerOf(const ClientOptions& options) {
  return SignerFor(options, options.certificate, options.key);
}

Signer SignerOf(const ClientOptions& options, const internal::EnrolledIdentity& identity) {
  return SignerFor(options, identity.certificate, identity.key);
}

}  // namespace fedpress
