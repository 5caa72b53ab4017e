#ifndef FEDPRESS_CLI_ADMIN_HTTP_H_
#define FEDPRESS_CLI_ADMIN_HTTP_H_

#include "fedpress/client.h"

namespace fedpress::cli {

// An HTTP client for an admin's calls, with the authorities, server name and proxy of `options`. It
// makes one call at a time, on the caller's thread. The SDK's own would bring libcurl and some
// twenty libraries more into every server.
HttpClient MakeAdminHttpClient(const ClientOptions& options);

}  // namespace fedpress::cli

#endif  // FEDPRESS_CLI_ADMIN_HTTP_H_
