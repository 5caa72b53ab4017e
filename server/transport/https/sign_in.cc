#include "server/transport/https/sign_in.h"

#include <algorithm>
#include <vector>

#include "core/pem.h"
#include "core/text.h"
#include "proto/connect.h"

namespace fedpress {

// A token comes first, since the certificate in TLS may be a proxy's own.
std::optional<std::string> SignIn::ChainOf(const RequestHead& request) const {
  constexpr std::string_view kScheme = "bearer ";
  Authenticator* authenticator = admission_.authenticator();
  if (authenticator == nullptr) return "";
  if (const std::string header = HeaderOf(request.headers, "authorization");
      Lowercase(header).starts_with(kScheme))
    return tokens_.Redeem(Trimmed(std::string_view(header).substr(kScheme.size())),
                          std::time(nullptr));
  if (request.chain.empty()) return std::nullopt;
  // The intermediate certificates may be all that a resumed session lacks.
  if (request.is_resumed && !authenticator->Identify(request.chain).ok()) return std::nullopt;
  return request.chain;
}

void SignIn::Handle(const std::string& source, const v1::SignInRequest& request,
                    v1::SignInResponse& response, const Unary& unary) {
  if (const Status allowed = admission_.AdmitStranger(source); !allowed.ok())
    return unary.done(allowed);
  admission_.host().executor().Post([this, source, &request, &response, done = unary.done] {
    const Result<std::string> token = TokenFor(request);
    if (token.ok()) {
      response.set_token(*token);
    } else if (token.status().code() != StatusCode::kUnavailable) {
      admission_.NoteRefusal("a sign-in", source, token.status());
    }
    done(token.status());
  });
}

// Nothing is said of a certificate, such as that it is revoked, until its key is proved.
Result<std::string> SignIn::TokenFor(const v1::SignInRequest& request) {
  Authenticator* authenticator = admission_.authenticator();
  if (authenticator == nullptr)
    return FailedPrecondition("the job runs without TLS, so it has no certificates");
  const std::time_t now = std::time(nullptr);
  if (!tokens_.IsFreshChallenge(request.challenge(), now))
    return Unavailable("the challenge has expired, or is another server's");
  const std::vector<Certificate> certificates =
      authenticator->trust()->Parse(request.certificates());
  if (certificates.empty()) return Unauthenticated("the client has no certificate");
  if (!IsSignatureOf(*certificates[0], SignInStatement(request.host(), request.challenge()),
                     request.signature()))
    return Unauthenticated("the signature is not by the key of the client's certificate");
  RETURN_IF_ERROR(CheckDialledHost(request.host()));
  std::string chain;
  for (const Certificate& certificate : certificates) chain += ToPem(*certificate);
  ASSIGN_OR_RETURN(const Credential credential, authenticator->Identify(chain));
  return tokens_.Issue(credential.fingerprint, std::move(chain), now);
}

Status SignIn::CheckDialledHost(const std::string& host) const {
  const std::vector<Url>& urls = admission_.config().https.urls;
  if (urls.empty() ||
      std::ranges::any_of(urls, [&](const Url& url) { return url.address.host == host; }))
    return {};
  return Unauthenticated("the client has dialled {}, which https.url does not list", Quoted(host));
}

}  // namespace fedpress
