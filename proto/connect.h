// How the protocol travels over HTTPS: its headers, and errors in the form of the Connect protocol.

#ifndef FEDPRESS_PROTO_CONNECT_H_
#define FEDPRESS_PROTO_CONNECT_H_

#include <optional>
#include <string>
#include <string_view>

#include "fedpress/status.h"

namespace fedpress {

inline constexpr const char* kProtoMediaType = "application/proto";
inline constexpr const char* kJsonMediaType = "application/json";

// In requests.
inline constexpr const char* kNameHeader = "fedpress-name";  // Percent-encoded.
inline constexpr const char* kTimeoutHeader = "connect-timeout-ms";
inline constexpr const char* kOffsetHeader = "upload-offset";
// In responses. The first has the Connect code with which the server itself has ended a call.
inline constexpr const char* kStatusHeader = "fedpress-status";
inline constexpr const char* kChallengeHeader = "fedpress-challenge";

// What a client signs to get a token. With the host in it, one server cannot pass on another's
// challenge.
inline std::string SignInStatement(const std::string& host, const std::string& challenge) {
  return "fedpress sign-in\n" + host + "\n" + challenge;
}

struct ConnectError {
  // The server's own troubles, such as a full disk, travel as `unavailable`: the client tries
  // again.
  static ConnectError Of(const Status& failure);

  static std::string Body(std::string_view code, const std::string& message);

  // The reverse of Of. Nothing unless `body` is such an error, with this code.
  static std::optional<Status> Parse(std::string_view code, std::string_view body);

  int http_status = 0;
  std::string code;
  std::string body;  // JSON.
};

}  // namespace fedpress

#endif  // FEDPRESS_PROTO_CONNECT_H_
