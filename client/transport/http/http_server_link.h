#ifndef FEDPRESS_CLIENT_TRANSPORT_HTTP_HTTP_SERVER_LINK_H_
#define FEDPRESS_CLIENT_TRANSPORT_HTTP_HTTP_SERVER_LINK_H_

#include <atomic>
#include <chrono>
#include <memory>
#include <stop_token>
#include <string>

#include <google/protobuf/message_lite.h>

#include "client/transport/endpoints.h"
#include "client/transport/http/round_trip.h"
#include "core/http.h"

namespace fedpress::internal {

struct HttpConnection {
  HttpConnection(const ClientOptions& options, bool has_other_servers);

  const Url url;
  // For a call that may be a long poll. The server answers within half of it, so silence for all of
  // it shows a dead connection as gRPC's pings do.
  const std::chrono::milliseconds poll_timeout;
  std::stop_source abandoned;                                     // Ends the calls under way.
  std::atomic<std::chrono::steady_clock::time_point> not_before;  // By a Retry-After.

  Mutex mutex;
  std::string token FEDPRESS_GUARDED_BY(mutex);
  Status distrust FEDPRESS_GUARDED_BY(mutex);  // Why the last attempt refused the certificate.
};

using HttpEndpoints = Endpoints<HttpConnection>;

// Requests to one of a client's servers. It says who the client is, and tells the server's verdicts
// from whatever else may answer: anything else is kUnavailable, and turns the client to its next
// address.
class HttpServerLink {
 public:
  // For anything but a long poll. It is under two pings' time, as Retry expects of a dead peer.
  static constexpr std::chrono::milliseconds kTimeout = std::chrono::seconds(50);

  // Both references must outlive this.
  HttpServerLink(HttpEndpoints& endpoints, std::shared_ptr<HttpEndpoints::Endpoint> endpoint,
                 const std::stop_token& stop)
      : endpoints_(endpoints), endpoint_(std::move(endpoint)), stop_(stop) {}
  HttpServerLink(HttpEndpoints& endpoints, const std::stop_token& stop)
      : HttpServerLink(endpoints, endpoints.current(), stop) {}

  std::chrono::milliseconds poll_timeout() const { return endpoint_->poll_timeout; }

  // A Connect call. `method` is as in "Federation/CheckIn".
  Status Call(std::string_view method, const google::protobuf::MessageLite& request,
              google::protobuf::MessageLite& response,
              std::chrono::milliseconds timeout = kTimeout);

  // The same for a call that needs no sign-in.
  Status CallAsAnyone(std::string_view method, const google::protobuf::MessageLite& request,
                      google::protobuf::MessageLite& response);

  // A request whose `url` is only a path. The first is as this client, which signs in if it has to.
  // The second is anyone's, so that caches may answer it; its last arguments are RoundTrip's.
  HttpReply SendAsClient(HttpRequest request);
  HttpReply Send(HttpRequest request, size_t most_bytes, std::string room = {});

  // The first takes the message out of a reply, or else fails as the second does. That gives the
  // server's verdict in a reply that is no success, or kUnavailable if it has none.
  Status Read(const HttpReply& reply, google::protobuf::MessageLite& response);
  Status Failure(const HttpReply& reply);

 private:
  Status SignIn(const std::string& challenge);
  void AbandonIfSilent(HttpEndpoints::Clock::time_point began, std::chrono::milliseconds timeout);

  HttpEndpoints& endpoints_;
  const std::shared_ptr<HttpEndpoints::Endpoint> endpoint_;
  const std::stop_token& stop_;
};

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_TRANSPORT_HTTP_HTTP_SERVER_LINK_H_
