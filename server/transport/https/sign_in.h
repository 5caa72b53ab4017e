#ifndef FEDPRESS_SERVER_TRANSPORT_HTTPS_SIGN_IN_H_
#define FEDPRESS_SERVER_TRANSPORT_HTTPS_SIGN_IN_H_

#include <ctime>
#include <optional>
#include <string>

#include "server/auth/bearer_tokens.h"
#include "server/transport/federation.h"
#include "server/transport/https/http_message.h"

namespace fedpress {

// How the door learns a client's certificates: from its token, or else from TLS. Thread-safe.
class SignIn {
 public:
  // Both must outlive this.
  SignIn(Admission& admission, const Vouchers& vouchers)
      : admission_(admission), tokens_(vouchers, admission.config().https.token_lifetime) {}

  // Nothing if the client has to sign in. In a job without TLS, the chain is empty.
  std::optional<std::string> ChainOf(const RequestHead& request) const;

  std::string Challenge() const { return tokens_.Challenge(std::time(nullptr)); }

  // The call SignIn, from a client at `source`.
  void Handle(const std::string& source, const v1::SignInRequest& request,
              v1::SignInResponse& response, const Unary& unary);

 private:
  Result<std::string> TokenFor(const v1::SignInRequest& request);
  Status CheckDialledHost(const std::string& host) const;

  Admission& admission_;
  BearerTokens tokens_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSPORT_HTTPS_SIGN_IN_H_
