#include "proto/wire.h"

#include <array>
#include <utility>

namespace fedpress {
namespace {

// Each direction takes the first row that matches.
constexpr std::array<std::pair<StatusCode, grpc::StatusCode>, 10> kCodes = {{
    {StatusCode::kOk, grpc::OK},
    {StatusCode::kInvalidArgument, grpc::INVALID_ARGUMENT},
    {StatusCode::kFailedPrecondition, grpc::FAILED_PRECONDITION},
    {StatusCode::kPermissionDenied, grpc::PERMISSION_DENIED},
    {StatusCode::kDataLoss, grpc::DATA_LOSS},
    {StatusCode::kUnavailable, grpc::UNAVAILABLE},
    {StatusCode::kIoError, grpc::UNAVAILABLE},
    {StatusCode::kNotFound, grpc::UNAVAILABLE},
    {StatusCode::kCancelled, grpc::UNAVAILABLE},
    {StatusCode::kUnauthenticated, grpc::UNAUTHENTICATED},
}};

}  // namespace

grpc::Status ToGrpc(const Status& status) {
  for (const auto& [ours, theirs] : kCodes) {
    if (ours == status.code()) return {theirs, status.message()};
  }
  return {grpc::INTERNAL, status.message()};
}

StatusCode FromGrpcCode(grpc::StatusCode code) {
  for (const auto& [ours, theirs] : kCodes) {
    if (theirs == code) return ours;
  }
  return StatusCode::kInternal;
}

}  // namespace fedpress
