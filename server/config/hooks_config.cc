#include "server/config/hooks_config.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "core/errors.h"
#include "core/text.h"
#include "core/toml_reader.h"

namespace fedpress {
namespace {

using Hook = std::pair<std::string_view, bool HooksConfig::*>;
constexpr std::array kHooks = {Hook{"evaluate", &HooksConfig::evaluate},
                               Hook{"aggregate", &HooksConfig::aggregate},
                               Hook{"on_round", &HooksConfig::on_round}};

}  // namespace

HooksConfig HooksConfig::Read(TomlReader& job_table) {
  HooksConfig config;
  const auto names = job_table.TextList("hooks", /*may_be_empty=*/true);
  for (const std::string& name : names.value_or(std::vector<std::string>())) {
    if (const auto* hook = std::ranges::find(kHooks, name, &Hook::first); hook != kHooks.end()) {
      config.*hook->second = true;
    } else {
      job_table.Fail("hooks", "expected evaluate, aggregate or on_round, got " + Quoted(name));
    }
  }
  return config;
}

Status HooksConfig::CheckAreAmong(const std::vector<std::string>& given) const {
  for (const auto& [name, is_on] : kHooks) {
    if (this->*is_on && std::ranges::count(given, name) == 0)
      return InvalidArgument("it has {0}, and the call has no {0}=", name);
  }
  return {};
}

}  // namespace fedpress
