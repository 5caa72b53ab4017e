#ifndef FEDPRESS_SERVER_STORAGE_STRICT_JSON_H_
#define FEDPRESS_SERVER_STORAGE_STRICT_JSON_H_

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <nlohmann/json.hpp>

#include "server/storage/records.h"

namespace fedpress {

template <typename T, typename = void>
struct StrictSerializer : nlohmann::adl_serializer<T> {};

template <typename T>
  requires(std::integral<T> && !std::same_as<T, bool>) || std::same_as<T, std::byte>
struct StrictSerializer<T, void> : nlohmann::adl_serializer<T> {
  // NOLINTNEXTLINE(readability-identifier-naming): the library finds it by name.
  static void from_json(const auto& json, T& value) {
    const auto take = [&](const auto* number) {
      using Range = std::conditional_t<std::integral<T>, T, uint8_t>;
      if (number == nullptr || !std::in_range<Range>(*number))
        throw std::out_of_range("a whole number is malformed or out of range");
      value = static_cast<T>(*number);
    };
    json.is_number_unsigned() ? take(json.template get_ptr<const uint64_t*>())
                              : take(json.template get_ptr<const int64_t*>());
  }
};

// JSON that throws where nlohmann::json would cast any number to an integer field.
using StrictJson = nlohmann::basic_json<std::map, std::vector, std::string, bool, int64_t, uint64_t,
                                        double, std::allocator, StrictSerializer>;

// Ids are text, since many JSON readers would round a 64-bit number.
inline uint64_t IdFrom(const StrictJson& json) {
  return std::stoull(json.get<std::string>(), nullptr, 16);
}

// Copies a record's members from a JSON object or to one. So a record lists its members once, in a
// function `ListFields(JsonFields&, Record&)`, for both reading and writing.
struct JsonFields {
  bool IsReading() const { return source != nullptr; }

  template <typename T>
  void Add(const char* key, T& value) const {
    if (IsReading()) {
      source->at(key).get_to(value);
    } else {
      (*target)[key] = value;
    }
  }

  // The key is absent if there is no value.
  template <typename T>
  void Add(const char* key, std::optional<T>& value) const {
    if (IsReading() && source->contains(key)) value.emplace();
    if (value) Add(key, *value);
  }

  // The key is absent if the text or list is empty.
  void AddUnlessEmpty(const char* key, auto& value) const {
    if (IsReading() ? source->contains(key) : !value.empty()) Add(key, value);
  }

  void AddUnlessZero(const char* key, uint32_t& value) const {
    if (IsReading() ? source->contains(key) : value != 0) Add(key, value);
  }

  void AddId(const char* key, uint64_t& id) const {
    if (IsReading()) {
      id = IdFrom(source->at(key));
    } else {
      (*target)[key] = IdText(id);
    }
  }

  const StrictJson* source = nullptr;  // Exactly one of the two is set.
  StrictJson* target = nullptr;
};

template <typename Record>
concept ListsFields = requires(JsonFields& fields, Record& record) { ListFields(fields, record); };

// NOLINTBEGIN(readability-identifier-naming): the library finds these by name.
template <ListsFields Record>
void to_json(StrictJson& json, const Record& record) {
  JsonFields fields{.target = &json};
  ListFields(fields, const_cast<Record&>(record));  // Writing does not change the record.
}

template <ListsFields Record>
void from_json(const StrictJson& json, Record& record) {
  JsonFields fields{.source = &json};
  ListFields(fields, record);
}
// NOLINTEND(readability-identifier-naming)

}  // namespace fedpress

// Within ListFields: adds these members of `object` to `fields`, each under its own name.
#define FEDPRESS_JSON_MEMBERS(object, ...)                                       \
  do {                                                                           \
    auto& json_object = (object);                                                \
    NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(FEDPRESS_JSON_MEMBER, __VA_ARGS__)) \
  } while (false)
#define FEDPRESS_JSON_MEMBER(name) fields.Add(#name, json_object.name);

// Defines ListFields for a record that needs nothing more than that.
// NOLINTBEGIN(bugprone-macro-parentheses): `Record` is a type.
#define FEDPRESS_JSON_RECORD(Record, ...)               \
  void ListFields(JsonFields& fields, Record& record) { \
    FEDPRESS_JSON_MEMBERS(record, __VA_ARGS__);         \
  }
// NOLINTEND(bugprone-macro-parentheses)

#endif  // FEDPRESS_SERVER_STORAGE_STRICT_JSON_H_
