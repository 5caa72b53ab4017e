#include "proto/wire.h"

#include <algorithm>
#include <array>
#include <utility>

namespace fedpress {
namespace {

// Each direction takes the first row that matches.
constexpr std::array<std::pair<StatusCode, grpc::StatusCode>, 13> kCodes = {{
    {StatusCode::kOk, grpc::OK},
    {StatusCode::kInvalidArgument, grpc::INVALID_ARGUMENT},
    {StatusCode::kFailedPrecondition, grpc::FAILED_PRECONDITION},
    {StatusCode::kPermissionDenied, grpc::PERMISSION_DENIED},
    {StatusCode::kDataLoss, grpc::DATA_LOSS},
    {StatusCode::kUnavailable, grpc::UNAVAILABLE},
    {StatusCode::kIoError, grpc::UNAVAILABLE},
    {StatusCode::kNotFound, grpc::UNAVAILABLE},
    {StatusCode::kCancelled, grpc::UNAVAILABLE},
    {StatusCode::kUnavailable, grpc::CANCELLED},  // As when the server shuts down.
    {StatusCode::kUnavailable, grpc::DEADLINE_EXCEEDED},
    {StatusCode::kUnauthenticated, grpc::UNAUTHENTICATED},
    {StatusCode::kInvalidArgument, grpc::RESOURCE_EXHAUSTED},
}};

// gRPC gives these the codes of lasting failures, so only its words tell them apart.
bool IsBrokenStream(const grpc::Status& status) {
  constexpr std::array kBeginnings = {"Received RST_STREAM", "Stream removed", "Buffers full",
                                      "frame of size"};
  return std::ranges::any_of(
      kBeginnings, [&](const char* words) { return status.error_message().starts_with(words); });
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

Status FromGrpc(const grpc::Status& status) {
  if (IsBrokenStream(status)) return {StatusCode::kUnavailable, status.error_message()};
  if (status.error_code() == grpc::UNIMPLEMENTED) {
    return {StatusCode::kFailedPrecondition, "the server does not speak fedpress's protocol"};
  }
  for (const auto& [ours, theirs] : kCodes) {
    if (theirs == status.error_code()) return {ours, status.error_message()};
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
