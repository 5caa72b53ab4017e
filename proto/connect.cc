#include "proto/connect.h"

#include <algorithm>
#include <array>

#include <nlohmann/json.hpp>

namespace fedpress {
namespace {

struct ConnectCode {
  StatusCode ours;
  std::string_view name;
  int http_status;
};

// Each direction takes the first row that matches, or else the last. Connect would send `data_loss`
// as a 500; but here it is the sender's fault, and every 5xx means "try again".
constexpr std::array<ConnectCode, 10> kConnectCodes = {{
    {StatusCode::kInvalidArgument, "invalid_argument", 400},
    {StatusCode::kFailedPrecondition, "failed_precondition", 400},
    {StatusCode::kDataLoss, "data_loss", 400},
    {StatusCode::kUnauthenticated, "unauthenticated", 401},
    {StatusCode::kPermissionDenied, "permission_denied", 403},
    {StatusCode::kUnavailable, "unavailable", 503},
    {StatusCode::kIoError, "unavailable", 503},
    {StatusCode::kNotFound, "unavailable", 503},
    {StatusCode::kCancelled, "unavailable", 503},
    {StatusCode::kInternal, "internal", 500},
}};

const ConnectCode& RowWith(const auto& value, auto field) {
  return *std::ranges::find(kConnectCodes.begin(), kConnectCodes.end() - 1, value, field);
}

}  // namespace

ConnectError ConnectError::Of(const Status& failure) {
  const ConnectCode& row = RowWith(failure.code(), &ConnectCode::ours);
  return {row.http_status, std::string(row.name), Body(row.name, failure.message())};
}

std::string ConnectError::Body(std::string_view code, const std::string& message) {
  const nlohmann::json body = {{"code", code}, {"message", message}};
  return body.dump(-1, ' ', /*ensure_ascii=*/false, nlohmann::json::error_handler_t::replace);
}

std::optional<Status> ConnectError::Parse(std::string_view code, std::string_view body) {
  constexpr size_t kLongestBody = 1 << 16;
  if (body.size() > kLongestBody) return std::nullopt;
  nlohmann::json error = nlohmann::json::parse(body, nullptr, /*allow_exceptions=*/false);
  if (!error.is_object() || error["code"] != code || !error["message"].is_string())
    return std::nullopt;
  return Status(RowWith(code, &ConnectCode::name).ours, error["message"].get<std::string>());
}

}  // namespace fedpress
