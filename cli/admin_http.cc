#include "cli/admin_http.h"

#include <httplib.h>

#include <csignal>
#include <map>
#include <memory>
#include <string>

#include <openssl/ssl.h>

#include "client/transport/connection_options.h"
#include "core/errors.h"
#include "core/http.h"
#include "core/pem.h"
#include "core/system_authorities.h"
#include "server/system/httplib_versions.h"

namespace fedpress::cli {
namespace {

// OpenSSL checks the server itself, since the library can only compare the host that is dialled.
std::unique_ptr<httplib::ClientImpl> DialWithTls(const Address& server,
                                                 const ClientOptions& options) {
  auto client = std::make_unique<httplib::SSLClient>(server.host, server.port);
  client->enable_server_certificate_verification(false);
  SSL_CTX* tls = TlsContextOf(*client);
  SSL_CTX_set_verify(tls, SSL_VERIFY_PEER, nullptr);
  if (!options.ca.empty()) {
    SSL_CTX_set_cert_store(tls, StoreOf(options.ca).release());
  } else if (const auto paths = SystemAuthoritiesUnknownToOpenSsl()) {
    if (!paths->bundle.empty()) SSL_CTX_load_verify_file(tls, paths->bundle.c_str());
    if (!paths->folder.empty()) SSL_CTX_load_verify_dir(tls, paths->folder.c_str());
  } else {
    SSL_CTX_set_default_verify_paths(tls);
  }
  const std::string& name = options.server_name.empty() ? server.host : options.server_name;
  X509_VERIFY_PARAM* expected = SSL_CTX_get0_param(tls);
  if (X509_VERIFY_PARAM_set1_ip_asc(expected, name.c_str()) != 1)
    X509_VERIFY_PARAM_set1_host(expected, name.c_str(), name.size());
  return client;
}

std::unique_ptr<httplib::ClientImpl> Dial(const Url& url, const ClientOptions& options) {
  auto client = url.has_tls
                    ? DialWithTls(url.address, options)
                    : std::make_unique<httplib::ClientImpl>(url.address.host, url.address.port);
  client->set_keep_alive(true);
  client->set_tcp_nodelay(true);
  client->set_connection_timeout(std::chrono::seconds(20));
  if (const Result<Proxy> proxy = Proxy::Parse(options.proxy); proxy.ok()) {
    client->set_proxy(proxy->address.host, proxy->address.port);
    if (const size_t colon = proxy->login.find(':'); colon != std::string::npos)
      client->set_proxy_basic_auth(proxy->login.substr(0, colon), proxy->login.substr(colon + 1));
  }
  return client;
}

}  // namespace

HttpClient MakeAdminHttpClient(const ClientOptions& options) {
  std::signal(SIGPIPE, SIG_IGN);  // OpenSSL writes to the socket without guarding against it.
  const auto clients =
      std::make_shared<std::map<std::string, std::unique_ptr<httplib::ClientImpl>>>();
  return [options, clients](const std::shared_ptr<HttpCall>& call) {
    const HttpRequest& asked = call->request();
    const Result<Url> url = Url::Parse(asked.url);
    if (!url.ok()) return call->Finish(url.status());
    std::unique_ptr<httplib::ClientImpl>& client = (*clients)[url->Origin()];
    if (client == nullptr) client = Dial(*url, options);
    client->set_read_timeout(asked.timeout);
    client->set_write_timeout(asked.timeout);
    httplib::Request request;
    request.method = asked.method;
    request.path = url->path;
    request.headers = {asked.headers.begin(), asked.headers.end()};
    request.body = asked.body;
    const httplib::Result reply = client->send(request);
    if (reply.error() == httplib::Error::SSLConnection || IsUntrustedServer(reply.error())) {
      return call->Finish(Unauthenticated(
          "TLS with {} has failed; check the credentials' ca and server_name", url->Origin()));
    }
    if (!reply)
      return call->Finish(
          Unavailable("{} does not answer: {}", url->Origin(), to_string(reply.error())));
    call->SetHead(reply->status, {reply->headers.begin(), reply->headers.end()});
    call->AddBody(reply->body);
    call->Finish({});
  };
}

}  // namespace fedpress::cli
