#include "client/transport/grpc/verdict.h"

#include <algorithm>
#include <array>
#include <string>

#include "core/errors.h"
#include "proto/wire.h"

namespace fedpress::internal {
namespace {

// By gRPC's specification, neither its library nor an HTTP status ever gives these codes.
bool IsApplicationsCode(grpc::StatusCode code) {
  return code == grpc::INVALID_ARGUMENT || code == grpc::FAILED_PRECONDITION ||
         code == grpc::DATA_LOSS;
}

// A proxy's HTTP 401 or 403 gives the same gRPC code as the server's own denial. A server of
// version 0.1 sends no trailer to tell them apart, so its denials are known by their text.
bool IsOldServersDenial(const grpc::Status& status) {
  constexpr std::array kPhrases = {"the certificate of ",
                                   "the client's certificate ",
                                   "the client has no certificate",
                                   "expected one common name",
                                   "client name",
                                   "the client calls itself ",
                                   "the job does not list ",
                                   "the job keeps the name ",
                                   "no [[tls.client]] of the job",
                                   "admin of this job",
                                   "relay of this job",
                                   "credential cannot act as a client",
                                   "this task token was not issued",
                                   "that instance is another relay's"};
  const std::string message = status.error_message();
  return (status.error_code() == grpc::UNAUTHENTICATED ||
          status.error_code() == grpc::PERMISSION_DENIED) &&
         std::ranges::any_of(
             kPhrases, [&](const char* words) { return message.find(words) != std::string::npos; });
}

}  // namespace

bool HasStatusTrailer(const grpc::Status& status, const grpc::ClientContext& context) {
  const auto& trailers = context.GetServerTrailingMetadata();
  const auto mark = trailers.find(kStatusMetadataKey);
  return mark != trailers.end() && mark->second == std::to_string(status.error_code());
}

Status FromGrpc(const grpc::Status& status, const grpc::ClientContext& context,
                const std::function<bool()>& is_old_server) {
  const grpc::StatusCode code = status.error_code();
  if (code == grpc::OK) return {};
  if (code == grpc::UNAVAILABLE || code == grpc::CANCELLED || code == grpc::DEADLINE_EXCEEDED)
    return {StatusCode::kUnavailable, status.error_message()};
  const bool is_verdict = HasStatusTrailer(status, context) || IsOldServersDenial(status) ||
                          (IsApplicationsCode(code) && (!is_old_server || is_old_server()));
  if (!is_verdict) {
    return Unavailable("no fedpress server has answered; the call ended with gRPC code {}: {}",
                       static_cast<int>(code), status.error_message());
  }
  return {FromGrpcCode(code), status.error_message()};
}

}  // namespace fedpress::internal
