#include "server/config/hooks_config.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include <nlohmann/json.hpp>

#include "core/errors.h"
#include "core/text.h"
#include "core/toml_reader.h"
#include "server/config/job_config.h"

namespace fedpress {
namespace {

using Hook = std::pair<std::string_view, bool HooksConfig::*>;
constexpr std::array kHooks = {Hook{"evaluate", &HooksConfig::evaluate},
                               Hook{"aggregate", &HooksConfig::aggregate},
                               Hook{"on_round", &HooksConfig::on_round}};

// How long real workers take must not decide anything, and the leader keeps to the places itself.
void LeaveToLeader(size_t clients, RoundRules& rules) {
  rules.timeout = rules.lease = std::chrono::days(365);
  rules.grace.reset();
  rules.wait.reset();
  rules.min_waiting = 0;
  rules.max_waiting = SIZE_MAX / 2;
  if (rules.IsAsynchronous()) rules.concurrency = clients;
}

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

Status AttachHooks(const std::shared_ptr<HookChannel>& channel, const nlohmann::json& facts,
                   JobConfig& job) {
  job.hooks.channel = channel;
  if (!facts.contains("clients")) return {};
  const bool is_led = facts.at("leads");
  job.hooks.simulation = std::make_shared<const Simulation>(
      Simulation{is_led ? Simulation::Kind::kLed : Simulation::Kind::kGathered, facts.at("clients"),
                 job.round_rules, job.evaluation.rules});
  if (!is_led) return {};
  if (job.round_rules.min_gap.count() > 0)
    return InvalidArgument(
        "selection.min_gap goes by the real clock, so `train=` cannot simulate it");
  const size_t clients = job.hooks.simulation->clients.size();
  LeaveToLeader(clients, job.round_rules);
  if (job.evaluation.rules) LeaveToLeader(clients, *job.evaluation.rules);
  job.privacy.step_timeout = job.round_rules.timeout;
  return {};
}

}  // namespace fedpress
