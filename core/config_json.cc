#include "core/config_json.h"

#include <nlohmann/json.hpp>

namespace fedpress {
namespace {

struct JsonMaker {
  nlohmann::json operator()(const auto& plain) const { return plain; }

  nlohmann::json operator()(const std::vector<ConfigValue>& items) const {
    nlohmann::json list = nlohmann::json::array();
    for (const ConfigValue& item : items) list.push_back(std::visit(*this, item.value));
    return list;
  }

  nlohmann::json operator()(const Config& config) const {
    nlohmann::json table = nlohmann::json::object();
    for (const auto& [key, entry] : config.entries) table[key] = std::visit(*this, entry.value);
    return table;
  }
};

}  // namespace

std::string ToJson(const Config& config) {
  return JsonMaker()(config).dump(-1, ' ', /*ensure_ascii=*/false,
                                  nlohmann::json::error_handler_t::replace);
}

}  // namespace fedpress
