#include "proto/wire.h"

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include <grpcpp/client_context.h>

#include "core/errors.h"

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

// By gRPC's specification, neither its library nor an HTTP status ever gives these codes.
bool IsApplicationsCode(grpc::StatusCode code) {
  return code == grpc::INVALID_ARGUMENT || code == grpc::FAILED_PRECONDITION ||
         code == grpc::DATA_LOSS;
}

// HTTP 401 and 403 give the codes with which a server turns a caller away. So a server of version
// 0.1 is known by its words, which can no longer change.
bool IsUnmarkedDenial(const grpc::Status& status) {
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

struct ValueWriter {
  void operator()(bool value) const { out->set_boolean(value); }
  void operator()(int64_t value) const { out->set_integer(value); }
  void operator()(double value) const { out->set_number(value); }
  void operator()(const std::string& value) const { out->set_text(value); }
  void operator()(const Config& value) const { *out->mutable_table() = ToProto(value); }
  void operator()(const std::vector<ConfigValue>& items) const {
    v1::List* list = out->mutable_list();
    for (const ConfigValue& item : items) std::visit(ValueWriter{list->add_items()}, item.value);
  }

  v1::Value* out;
};

ConfigValue ReadValue(const v1::Value& value) {
  if (value.has_boolean()) return {value.boolean()};
  if (value.has_integer()) return {value.integer()};
  if (value.has_number()) return {value.number()};
  if (value.has_table()) return {FromProto(value.table())};
  if (!value.has_list()) return {value.text()};
  std::vector<ConfigValue> items;
  for (const v1::Value& item : value.list().items()) items.push_back(ReadValue(item));
  return {std::move(items)};
}

}  // namespace

grpc::Status ToGrpc(const Status& status) {
  for (const auto& [ours, theirs] : kCodes) {
    if (ours == status.code()) return {theirs, status.message()};
  }
  return {grpc::INTERNAL, status.message()};
}

bool IsMarked(const grpc::Status& status, const grpc::ClientContext& context) {
  const auto& trailers = context.GetServerTrailingMetadata();
  const auto mark = trailers.find(kStatusMetadataKey);
  return mark != trailers.end() && mark->second == std::to_string(status.error_code());
}

Status FromGrpc(const grpc::Status& status, const grpc::ClientContext& context,
                const std::function<bool()>& is_unmarking_server) {
  const grpc::StatusCode code = status.error_code();
  if (code == grpc::OK) return {};
  if (code == grpc::UNAVAILABLE || code == grpc::CANCELLED || code == grpc::DEADLINE_EXCEEDED)
    return {StatusCode::kUnavailable, status.error_message()};
  const bool is_verdict =
      IsMarked(status, context) || IsUnmarkedDenial(status) ||
      (IsApplicationsCode(code) && (!is_unmarking_server || is_unmarking_server()));
  if (!is_verdict) {
    return Unavailable("no fedpress server has answered; the call ended with gRPC code {}: {}",
                       static_cast<int>(code), status.error_message());
  }
  for (const auto& [ours, theirs] : kCodes) {
    if (theirs == code) return {ours, status.error_message()};
  }
  return {StatusCode::kInternal, status.error_message()};
}

v1::Table ToProto(const Config& config) {
  v1::Table table;
  for (const auto& [key, value] : config.entries) {
    std::visit(ValueWriter{&(*table.mutable_entries())[key]}, value.value);
  }
  return table;
}

Config FromProto(const v1::Table& table) {
  Config config;
  for (const auto& [key, value] : table.entries())
    config.entries.push_back({key, ReadValue(value)});
  std::ranges::sort(config.entries, {}, &ConfigEntry::key);
  return config;
}

}  // namespace fedpress
