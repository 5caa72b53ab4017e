#ifndef FEDPRESS_CLIENT_TRANSPORT_HTTP_ROUND_TRIP_H_
#define FEDPRESS_CLIENT_TRANSPORT_HTTP_ROUND_TRIP_H_

#include <stop_token>
#include <string>

#include "fedpress/http.h"

namespace fedpress::internal {

struct HttpReply {
  Status failure;  // If no whole response came. The rest is then what had.
  int status = 0;
  HttpHeaders headers;
  std::string body;
};

// Makes one request through the app's client or ours, and waits for it, or until `stop`. A body of
// more than `most_bytes` is a failure. `room` is memory for it, which may be left from another.
HttpReply RoundTrip(const HttpClient& client, HttpRequest request, size_t most_bytes,
                    const std::stop_token& stop, std::string room = {});

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_TRANSPORT_HTTP_ROUND_TRIP_H_
