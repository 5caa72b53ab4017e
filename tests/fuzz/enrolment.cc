// What a stranger can send to enrol: an invitation, an ID token, a key and a signature.

#include <fmt/core.h>

#include "server/auth/device_key.h"
#include "server/enrolment/base64url.h"
#include "server/enrolment/id_token.h"
#include "server/enrolment/invitation.h"
#include "tests/fuzz/fuzz.h"

namespace fedpress {

// The input is also tried as the JSON within an invitation and a token, so that mutations get
// there.
void Fuzz(ByteView input) {
  const std::string text(AsText(input));
  const std::string encoded = ToBase64Url(text);
  Require(FromBase64Url(encoded) == text);
  for (const std::string& invitation : {text, encoded + ".AAAA"})
    Require(!SealedInvitation::Open(invitation).ok());
  for (const std::string& token : {text, fmt::format("{0}.{0}.AAAA", encoded)})
    Require(!VerifyIdToken(token, {}, 0, {}).ok());

  if (const auto key = DeviceKey::FromDer(text)) Require(!key->HasSigned("message", text));
  for (const DeviceKey& key : DeviceKey::Recover("message", text))
    Require(key.HasSigned("message", text));
}

std::vector<std::string> Seeds() {
  using namespace std::string_literals;
  return {R"({"id":"0123456789abcdef","expires":1,"uses":2,"attributes":{"a":"b"},"signer":""})",
          R"({"alg":"ES256","iss":"https://id.example","sub":"a","aud":["b"],"exp":1})",
          "\x30\x06\x02\x01\x05\x02\x01\x07"s};
}

}  // namespace fedpress
