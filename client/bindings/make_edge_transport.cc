// libfedpress-edge has only the HTTP transport, over the app's client.

#include <utility>

#include "client/bindings/make_transport.h"
#include "client/enrolment/enrolling_transport.h"
#include "client/transport/http/http_transport.h"
#include "core/errors.h"
#include "core/http.h"

namespace fedpress::internal {
namespace {

Result<std::unique_ptr<WireTransport>> MakeWire(const ClientOptions& options) {
  if (!IsUrl(options.server)) {
    return InvalidArgument(
        "server: the edge library has no gRPC, and needs a URL; `fedpress enroll --https` makes "
        "credentials with one");
  }
  if (!options.http) {
    return InvalidArgument(
        "the edge library has no HTTP client of its own; give it the app's with "
        "fedpress_options_set_http_client");
  }
  return std::make_unique<HttpTransport>(options);
}

}  // namespace

Result<std::unique_ptr<Transport>> MakeTransport(ClientOptions options) {
  return WithEnrolment(std::move(options), MakeWire);
}

}  // namespace fedpress::internal
