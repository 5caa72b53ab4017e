// What cpp-httplib has changed between Debian 12's version, 0.11, and the wheels', 0.43.

#ifndef FEDPRESS_SERVER_SYSTEM_HTTPLIB_VERSIONS_H_
#define FEDPRESS_SERVER_SYSTEM_HTTPLIB_VERSIONS_H_

#include <openssl/ssl.h>

namespace fedpress {

void SendPathsUnencoded(auto& client) {
  if constexpr (requires { client.set_path_encode(false); }) {
    client.set_path_encode(false);
  } else {
    client.set_url_encode(false);
  }
}

SSL_CTX* TlsContextOf(auto& client) {
  if constexpr (requires { client.tls_context(); }) {
    return static_cast<SSL_CTX*>(client.tls_context());
  } else {
    return client.ssl_context();
  }
}

// Whether the server's certificate has no trusted signer, or is for another host.
template <typename Error>
bool IsUntrustedServer(Error error) {
  if constexpr (requires { Error::SSLServerHostnameVerification; }) {
    if (error == Error::SSLServerHostnameVerification) return true;
  }
  return error == Error::SSLServerVerification;
}

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_SYSTEM_HTTPLIB_VERSIONS_H_
