#include "server/transport/https/cors.h"

#include <algorithm>
#include <string>

namespace fedpress {

bool IsListedOrigin(const HttpsConfig& config, const RequestHead& request) {
  const std::string origin = HeaderOf(request.headers, "origin");
  return std::ranges::any_of(config.origins, [&](const std::string& listed) {
    return !origin.empty() && (listed == "*" || listed == origin);
  });
}

void AddCorsHeaders(const HttpsConfig& config, const RequestHead& request, HttpResponse& response) {
  if (config.origins.empty()) return;
  HttpHeaders& headers = response.headers;
  headers.emplace_back("Vary", "Origin");
  if (!IsListedOrigin(config, request)) return;
  headers.emplace_back("Access-Control-Allow-Origin", HeaderOf(request.headers, "origin"));
  if (request.method != "OPTIONS") {
    headers.emplace_back("Access-Control-Expose-Headers",
                         "Content-Range, Fedpress-Challenge, Fedpress-Status, Retry-After");
    return;
  }
  headers.emplace_back("Access-Control-Allow-Headers",
                       "Authorization, Connect-Protocol-Version, Connect-Timeout-Ms, Content-Type, "
                       "Fedpress-Name, Range, Upload-Offset");
  headers.emplace_back("Access-Control-Max-Age", "7200");
}

}  // namespace fedpress
