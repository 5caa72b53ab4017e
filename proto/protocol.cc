#include "proto/protocol.h"

#include <algorithm>
#include <string>
#include <utility>

namespace fedpress {
namespace {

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

v1::WatchRequest PingRequest() {
  constexpr size_t kTokenBytes = 32;
  v1::WatchRequest request;
  request.set_token(std::string(kTokenBytes, '\0'));
  request.set_at_once(true);
  return request;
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
