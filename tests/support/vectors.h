// Reading the reference vectors, whose floats are given as bits.

#ifndef FEDPRESS_TESTS_SUPPORT_VECTORS_H_
#define FEDPRESS_TESTS_SUPPORT_VECTORS_H_

#include <bit>
#include <fstream>
#include <vector>

#include <nlohmann/json.hpp>

#include "tests/support/support.h"

namespace fedpress {

// No cases if the reference folder is not at hand.
inline nlohmann::json VectorCases(const std::string& name) {
  const std::optional<Path> path = ReferenceFile("vectors/" + name + ".json");
  return path ? nlohmann::json::parse(std::ifstream(*path)).at("cases") : nlohmann::json::array();
}

inline float FloatFrom(const nlohmann::json& number) {
  return std::bit_cast<float>(number.at("bits").get<uint32_t>());
}

inline std::vector<float> FloatsFrom(const nlohmann::json& list) {
  std::vector<float> values;
  for (const uint32_t bits : list.at("bits")) values.push_back(std::bit_cast<float>(bits));
  return values;
}

}  // namespace fedpress

#endif  // FEDPRESS_TESTS_SUPPORT_VECTORS_H_
