// An HTTP client for the edge library, over libcurl. Copy it, or write the same over your
// platform's own stack.

#ifndef FEDPRESS_EXAMPLES_EDGE_CURL_HTTP_H_
#define FEDPRESS_EXAMPLES_EDGE_CURL_HTTP_H_

#include "fedpress/c_api.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct CurlHttp CurlHttp;

// Becomes the options' HTTP client, with their `ca`, `server_name` and `proxy`. It keeps its
// connections and TLS sessions from call to call.
CurlHttp* LendCurlHttp(fedpress_options* options);

// Call once the client is freed.
void FreeCurlHttp(CurlHttp* http);

#ifdef __cplusplus
}
#endif

#endif  // FEDPRESS_EXAMPLES_EDGE_CURL_HTTP_H_
