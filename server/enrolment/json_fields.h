#ifndef FEDPRESS_SERVER_ENROLMENT_JSON_FIELDS_H_
#define FEDPRESS_SERVER_ENROLMENT_JSON_FIELDS_H_

#include <string>
#include <string_view>

#include <nlohmann/json.hpp>

namespace fedpress {

// For JSON from outside, which may have any shape. A field that is absent is null.
inline const nlohmann::json& FieldOf(const nlohmann::json& object, std::string_view name) {
  static const nlohmann::json absent;
  const auto found = object.find(name);
  return found != object.end() ? *found : absent;
}

// Empty unless the field is a string.
inline std::string TextFieldOf(const nlohmann::json& object, std::string_view name) {
  const nlohmann::json& field = FieldOf(object, name);
  return field.is_string() ? field.get<std::string>() : "";
}

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_ENROLMENT_JSON_FIELDS_H_
