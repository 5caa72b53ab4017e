// libfedpress-client has gRPC, and libcurl for apps that bring no HTTP client.

#include <utility>

#include "client/bindings/make_transport.h"
#include "client/enrolment/enrolling_transport.h"
#include "client/transport/curl/curl_client.h"
#include "client/transport/grpc/grpc_transport.h"
#include "client/transport/http/http_transport.h"
#include "core/descriptors.h"
#include "core/errors.h"
#include "core/http.h"

namespace fedpress::internal {
namespace {

Result<std::unique_ptr<WireTransport>> MakeWire(ClientOptions options) {
  if (IsUrl(options.server)) {
    if (!options.http) options.http = MakeCurlClient(options);
    return std::make_unique<HttpTransport>(options);
  }
  RETURN_IF_ERROR(CheckSpareDescriptors(kDescriptorsForGrpc));
  return std::make_unique<GrpcTransport>(options);
}

}  // namespace

Result<std::unique_ptr<Transport>> MakeTransport(ClientOptions options) {
  return WithEnrolment(std::move(options), MakeWire);
}

}  // namespace fedpress::internal
