// The bits of HTTP's syntax that both ends of the HTTPS door need.

#ifndef FEDPRESS_CORE_HTTP_H_
#define FEDPRESS_CORE_HTTP_H_

#include <chrono>
#include <ctime>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/address.h"
#include "fedpress/http.h"

namespace fedpress {

// Whether a server is given as a URL, well-formed or not, and not as host and port.
inline bool IsUrl(std::string_view server) { return server.find("://") != std::string_view::npos; }

// A URL cut where its host and port end, with neither part checked.
struct UrlParts {
  std::string origin;
  std::string target;  // The path and the query, as a request names them. It starts with a slash.
};
UrlParts SplitUrl(std::string_view url);

struct Url {
  // "https://host[:port][/path]", or the same with http.
  static Result<Url> Parse(std::string_view text);

  // One or more, with commas between them.
  static Result<std::vector<Url>> ParseList(std::string_view text);

  // As a browser writes it: in lower case, and without a default port.
  std::string Origin() const;
  std::string ToString() const { return Origin() + path; }

  bool has_tls = true;
  Address address;
  std::string path;  // Empty, or with a slash at its start and none at its end.
};

// The values of all headers of this name, with commas between them. `name` is in lower case.
std::string HeaderOf(const HttpHeaders& headers, std::string_view name);

// The Content-Type in lower case, without its parameters.
std::string MediaTypeOf(const HttpHeaders& headers);

// How long a Retry-After header asks to wait, or zero. A date counts from the response's own Date,
// since a device's clock may be wrong.
std::chrono::seconds RetryAfter(const HttpHeaders& headers, std::time_t now);

// In decoding, a percent sign that two hex digits do not follow stands for itself.
std::string PercentEncoded(std::string_view text);
std::string PercentDecoded(std::string_view text);

}  // namespace fedpress

#endif  // FEDPRESS_CORE_HTTP_H_
