// What passes between the HTTP server, which knows nothing of the protocol, and the door.

#ifndef FEDPRESS_SERVER_TRANSPORT_HTTPS_HTTP_MESSAGE_H_
#define FEDPRESS_SERVER_TRANSPORT_HTTPS_HTTP_MESSAGE_H_

#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "core/file.h"
#include "core/http.h"
#include "server/transport/link.h"

namespace fedpress {

// A body of this size may be read from anyone, so it bounds what a connection costs.
inline constexpr size_t kSmallBodyBytes = 16 << 10;

struct RequestHead {
  std::string method;
  std::string path;  // Without its query.
  HttpHeaders headers;

  Link link;
  std::string source;  // The client's host: the peer, or what a listed proxy says.
  std::string
      chain;  // The client's certificates in TLS, if any, as PEM text. Nothing has judged them.
  bool is_resumed =
      false;  // The TLS session is an earlier one, which keeps only the first of those.
};

struct HttpResponse {
  static HttpResponse WithText(int status, const char* media_type, std::string text) {
    const auto owner = std::make_shared<const std::string>(std::move(text));
    return {status,
            {{"Content-Type", media_type}, {"Cache-Control", "no-store"}},
            {{AsBytes(*owner), owner}}};
  }

  int status = 200;
  HttpHeaders headers;
  std::vector<Mapping> body;
  bool closes = false;  // The connection ends with it.
};

// One request, from its head on. Its callbacks must be called once, and may be on any thread.
// `abandoned` is requested when the peer hangs up or the server stops.
class HttpExchange {
 public:
  using GoOn = std::function<void(std::optional<HttpResponse> refusal)>;
  using Respond = std::function<void(HttpResponse)>;

  virtual ~HttpExchange() = default;

  virtual size_t body_limit() const = 0;

  // Comes before a body that may be larger than kSmallBodyBytes is read.
  virtual void AwaitRoom(uint64_t bytes, const std::stop_token& abandoned, GoOn go_on) = 0;

  virtual void Answer(Buffer body, const std::stop_token& abandoned, Respond respond) = 0;
};

// Thread-safe.
class HttpHandler {
 public:
  virtual ~HttpHandler() = default;

  virtual std::shared_ptr<HttpExchange> Begin(RequestHead head) = 0;

  // The response to a request that is too large, too slow or malformed.
  virtual HttpResponse Refuse(const std::string& source, int status, const std::string& why) = 0;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSPORT_HTTPS_HTTP_MESSAGE_H_
