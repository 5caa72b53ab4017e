// The SDK over an HTTP client of the app's own, such as a phone's network stack. Without one, a URL
// as the server is reached through libcurl.

#ifndef FEDPRESS_HTTP_H_
#define FEDPRESS_HTTP_H_

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "fedpress/status.h"

namespace fedpress {

using HttpHeaders = std::vector<std::pair<std::string, std::string>>;  // Names are in any case.

struct HttpRequest {
  std::string method;  // "GET" or "POST".
  std::string url;
  HttpHeaders headers;  // Without Host and Content-Length.
  std::string body;

  // Fail the call once no byte has moved for this long. A long poll is quiet for half of it.
  std::chrono::milliseconds timeout{0};
};

// One request, and the place for its response. The SDK implements this. Thread-safe.
class HttpCall {
 public:
  virtual ~HttpCall() = default;

  virtual const HttpRequest& request() const = 0;

  // The response: first its status, whatever that is, and then its body as it arrives. AddBody
  // returns false once the SDK wants no more.
  virtual void SetHead(int status, HttpHeaders headers) = 0;
  virtual bool AddBody(std::string_view bytes) = 0;

  // Ends the call: with success if a whole response has come, with kUnauthenticated if the server's
  // certificate was refused, and otherwise with any failure. Dropping the call fails it too.
  virtual void Finish(Status outcome) = 0;

  // The SDK has stopped waiting, and ignores whatever else comes. `abort` is called when that
  // happens, or at once if it has. It is never called once Finish has returned.
  virtual bool cancelled() const = 0;
  virtual void OnCancel(std::function<void()> abort) = 0;
};

// Starts a call. It may finish it before it returns, or later and on any thread; but timeouts and
// Cancel can end only a call that has returned, or that heeds its cancellation. It is called from
// two threads at once, since the SDK watches a task while it transfers. It must verify the server's
// certificate, and should follow no redirect.
using HttpClient = std::function<void(std::shared_ptr<HttpCall>)>;

}  // namespace fedpress

#endif  // FEDPRESS_HTTP_H_
