#ifndef FEDPRESS_CLIENT_TRANSPORT_CURL_CURL_CLIENT_H_
#define FEDPRESS_CLIENT_TRANSPORT_CURL_CURL_CLIENT_H_

#include "fedpress/client.h"

namespace fedpress::internal {

// An HTTP client with the authorities, certificate, server name and proxy of `options`, which have
// passed CheckConnectionOptions. It works on the caller's thread, and keeps connections open.
HttpClient MakeCurlClient(const ClientOptions& options);

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_TRANSPORT_CURL_CURL_CLIENT_H_
