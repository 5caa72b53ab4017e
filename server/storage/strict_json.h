#ifndef FEDPRESS_SERVER_STORAGE_STRICT_JSON_H_
#define FEDPRESS_SERVER_STORAGE_STRICT_JSON_H_

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <map>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <nlohmann/json.hpp>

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

}  // namespace fedpress

// NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE, for StrictJson.
#define FEDPRESS_JSON_FIELDS(Type, ...)                                        \
  void to_json(StrictJson& nlohmann_json_j, const Type& nlohmann_json_t) {     \
    NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(NLOHMANN_JSON_TO, __VA_ARGS__))   \
  }                                                                            \
  void from_json(const StrictJson& nlohmann_json_j, Type& nlohmann_json_t) {   \
    NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(NLOHMANN_JSON_FROM, __VA_ARGS__)) \
  }

#endif  // FEDPRESS_SERVER_STORAGE_STRICT_JSON_H_
