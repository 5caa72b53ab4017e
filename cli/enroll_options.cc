#include "cli/enroll_options.h"

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "cli/certificate_checks.h"
#include "cli/output.h"
#include "client/transport/connection_options.h"
#include "core/errors.h"
#include "core/http.h"
#include "core/text.h"
#include "server/auth/certificates.h"

namespace fedpress::cli {
namespace {

constexpr std::string_view kSystemAuthorities = "system";
constexpr size_t kMostJobNameBytes = 255;

// Without https.url, the door's own port on each host of server.address.
Result<std::string> UrlsOfDoor(const JobConfig& config) {
  const HttpsConfig& https = config.https;
  std::vector<std::string> urls;
  urls.reserve(https.urls.size());
  for (const Url& url : https.urls) urls.push_back(url.ToString());
  if (!urls.empty()) return Joined(urls);
  if (!https.listen) return FailedPrecondition("--https needs the door; set server.https");
  if (!https.has_tls && !config.insecure)
    return FailedPrecondition(
        "the door is for a proxy that ends TLS; set https.url to that proxy's");
  ASSIGN_OR_RETURN(const std::vector<Address> servers, Address::ParseList(config.address));
  for (const Address& server : servers)
    urls.push_back(Url{https.has_tls, {server.host, https.listen->port}}.ToString());
  return Joined(urls);
}

Result<std::vector<Address>> AddressesOf(const std::string& server, const JobConfig& config) {
  if (!IsUrl(server)) return Address::ParseList(server);
  ASSIGN_OR_RETURN(const std::vector<Url> urls, Url::ParseList(server));
  std::vector<Address> addresses;
  for (const Url& url : urls) {
    if (!url.has_tls && !config.insecure)
      return InvalidArgument("expected https://, since the job runs with TLS");
    addresses.push_back(url.address);
  }
  return addresses;
}

// The server's certificate need not be where the CA's key is kept. Relays have their own, and so
// may whatever answers at a URL.
Status CheckCertificateCovers(const std::vector<Address>& servers, bool is_url,
                              const EnrollArguments& arguments, const JobConfig& config) {
  const bool may_dial_relays =
      !config.tls.relays.empty() && arguments.relay_hosts.empty() && !arguments.admin;
  const Result<std::string> certificate = ReadCertificates(config.tls.certificate);
  for (const Address& server : servers) {
    const std::string host = arguments.server_name.value_or(server.host);
    RETURN_IF_ERROR(CheckHost(host));
    if (!certificate.ok() || may_dial_relays || (is_url && arguments.server_ca) ||
        CoversHost(*certificate, host))
      continue;
    if (!is_url) {
      return FailedPrecondition(
          "clients would refuse the server, since {} is not valid for {}. Choose another host with "
          "--server or --server-name, or add it with `fedpress renew --host`",
          config.tls.certificate.string(), host);
    }
    Warn(fmt::format(
        "{} is not valid for {}. If a proxy there has a certificate from another authority, "
        "give --server-ca; otherwise add the host with `fedpress renew --host`",
        config.tls.certificate.string(), host));
  }
  return {};
}

Result<std::string> ServerAuthorities(bool is_url, const EnrollArguments& arguments,
                                      const JobConfig& config) {
  if (!arguments.server_ca)
    return config.insecure ? std::string() : ReadCertificates(config.tls.server_ca.value());
  if (!is_url && (config.insecure || *arguments.server_ca == kSystemAuthorities))
    return InvalidArgument("--server-ca {} needs a URL to dial", *arguments.server_ca);
  return *arguments.server_ca == kSystemAuthorities ? std::string()
                                                    : ReadCertificates(*arguments.server_ca);
}

Result<std::string> ClientAuthorities(const TlsConfig& tls) {
  std::set<Path> files = {tls.ca.value()};
  for (const OutsideClient& client : tls.clients) files.insert(client.ca);
  std::string authorities;
  for (const Path& file : files) {
    ASSIGN_OR_RETURN(const std::string pem, ReadCertificates(file));
    authorities += pem;
  }
  return authorities;
}

}  // namespace

Result<ClientOptions> CommonOptions(const EnrollArguments& arguments, const JobConfig& config) {
  ClientOptions options{.insecure = config.insecure,
                        .server_name = arguments.server_name.value_or("")};
  ASSIGN_OR_RETURN(options.server, arguments.https ? UrlsOfDoor(config)
                                                   : arguments.server.value_or(config.address));
  if (arguments.job) {
    options.job = Trimmed(*arguments.job);
    RETURN_IF_ERROR(Within(CheckPlainName("job name", options.job, kMostJobNameBytes), "--job"));
  }
  const bool is_url = IsUrl(options.server);
  if (!arguments.relay_hosts.empty()) RETURN_IF_ERROR(CheckIsForGrpc(options, "a relay"));
  if (arguments.keystore && !is_url)
    return InvalidArgument("--keystore needs a URL to dial, since gRPC needs the key itself");
  ASSIGN_OR_RETURN(const std::vector<Address> servers,
                   Within(AddressesOf(options.server, config), "--server"));
  if (std::ranges::count(servers, 0, &Address::port) > 0)
    return InvalidArgument("clients cannot dial port 0; give --server");
  if (config.insecure && (arguments.admin || arguments.request))
    return FailedPrecondition("the job runs without TLS, so it has no certificates");
  if (!config.insecure && !config.tls.ca)
    return FailedPrecondition("tls.ca is empty, so the job has no authority that could sign");

  if (!config.insecure) RETURN_IF_ERROR(CheckCertificateCovers(servers, is_url, arguments, config));
  ASSIGN_OR_RETURN(options.ca, ServerAuthorities(is_url, arguments, config));
  if (config.insecure) return options;
  ASSIGN_OR_RETURN(options.peer_ca, ClientAuthorities(config.tls));
  if (options.peer_ca == options.ca) options.peer_ca.clear();
  return options;
}

}  // namespace fedpress::cli
