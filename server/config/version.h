#ifndef FEDPRESS_SERVER_CONFIG_VERSION_H_
#define FEDPRESS_SERVER_CONFIG_VERSION_H_

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace fedpress {

// An app's version, in the order of Semantic Versioning 2.0.0, but with any count of numbers.
class AppVersion {
 public:
  // Reads "2.10", "v2.10.0", "2.5.0-beta.2" and "2.5.0+build7", and Python's "2.5.0rc1" and
  // "2.5.0.dev3". Nothing for other text.
  static std::optional<AppVersion> Parse(std::string_view text);

  auto operator<=>(const AppVersion&) const = default;

 private:
  // They are compared in this order.
  std::vector<uint64_t> numbers_;  // Without zeros at the end.
  bool is_release_ = true;
  std::vector<std::variant<uint64_t, std::string>> pre_release_;  // A number comes before a word.
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_CONFIG_VERSION_H_
