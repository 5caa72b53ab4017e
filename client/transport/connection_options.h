// The options by which any transport connects: address, proxy and certificates.

#ifndef FEDPRESS_CLIENT_TRANSPORT_CONNECTION_OPTIONS_H_
#define FEDPRESS_CLIENT_TRANSPORT_CONNECTION_OPTIONS_H_

#include <string>
#include <string_view>

#include "client/transport/transport.h"
#include "core/address.h"
#include "core/certificate.h"
#include "fedpress/client.h"

namespace fedpress {

struct Proxy {
  // The login may have any characters, as they are or percent-encoded. A failure does not quote the
  // URL, which may hold a password.
  static Result<Proxy> Parse(std::string_view url);

  Address address;
  std::string login;          // "user:password", or empty.
  std::string authorization;  // The value of the Proxy-Authorization header; empty without a login.
};

// Whether the client is to get its certificate from the server.
bool Enrols(const ClientOptions& options);

// Fails, naming the option, for what could never connect. A credentials file `may_lack_key`, since
// the app can still add a signing callback.
Status CheckConnectionOptions(const ClientOptions& options, bool may_lack_key = false);

// For those whom the HTTPS door does not serve. `who` is for example "a relay".
Status CheckIsForGrpc(const ClientOptions& options, std::string_view who);

// By the key or the callback of `options`, which must outlive it. A callback that fails, as a
// locked keystore does, gives kUnauthenticated; so the client keeps its update.
Signer SignerOf(const ClientOptions& options);

// The same for a client that has enrolled. `identity` must outlive it too.
Signer SignerOf(const ClientOptions& options, const internal::EnrolledIdentity& identity);

}  // namespace fedpress

#endif  // FEDPRESS_CLIENT_TRANSPORT_CONNECTION_OPTIONS_H_
