// Access for web pages of other origins. Every call needs a Content-Type or a header that makes a
// browser ask first, so a page that is not listed can neither call nor read.

#ifndef FEDPRESS_SERVER_TRANSPORT_HTTPS_CORS_H_
#define FEDPRESS_SERVER_TRANSPORT_HTTPS_CORS_H_

#include "server/config/https_config.h"
#include "server/transport/https/http_message.h"

namespace fedpress {

bool IsListedOrigin(const HttpsConfig& config, const RequestHead& request);

// For any response, a preflight's too.
void AddCorsHeaders(const HttpsConfig& config, const RequestHead& request, HttpResponse& response);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSPORT_HTTPS_CORS_H_
