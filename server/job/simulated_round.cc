#include "server/job/simulated_round.h"

#include <nlohmann/json.hpp>

#include "core/errors.h"
#include "server/config/simulation.h"

namespace fedpress {
namespace {

// The simulation says how many of its clients are asking, and their calls may still be on the way.
Status Gather(HookChannel& hooks, Scheduler& scheduler, Clock& clock,
              const std::function<bool()>& waits) {
  constexpr std::chrono::seconds kTimeToArrive(10);
  ASSIGN_OR_RETURN(const nlohmann::json asking,
                   hooks.Call("gather", nlohmann::json::object(), waits));
  const Time deadline = clock.Now() + kTimeToArrive;
  while (scheduler.Tick().waiting_clients < asking.get<size_t>() && clock.Now() < deadline &&
         waits())
    clock.Sleep(Milliseconds(1));
  return {};
}

nlohmann::json JsonOfRules(const RoundRules& rules, bool takes_all, size_t clients) {
  return {{"places", takes_all ? clients : rules.Places()},
          {"wanted", takes_all ? clients : rules.clients_per_round},
          {"fewest", takes_all ? 0 : rules.min_clients},
          {"timeout", Seconds(rules.timeout)},
          {"lease", Seconds(rules.lease)},
          {"grace", Seconds(rules.grace.value_or(rules.timeout))},
          {"max_staleness", rules.max_staleness},
          {"lasts_until_timeout", takes_all},
          {"is_secure", rules.holds_clients}};
}

Status Lead(const JobConfig& config, const OpenRound& round, Scheduler& scheduler,
            const std::function<bool()>& waits) {
  const Simulation& simulation = *config.hooks.simulation;
  std::vector<size_t> drawn = scheduler.DrawAmong(simulation.clients);
  std::erase_if(drawn, [&](size_t client) {
    return !config.eligibility.CheckMember(simulation.clients[client], {}).ok();
  });
  const RoundRules& rules =
      round.is_evaluation() ? simulation.evaluation.value() : simulation.training;
  const bool takes_all = config.privacy.sampling_rate && !round.is_evaluation();
  scheduler.Admit();
  ASSIGN_OR_RETURN(const nlohmann::json updates,
                   config.hooks.channel->Call(
                       "lead",
                       {{"number", round.number},
                        {"rounds", config.rounds},
                        {"evaluates", round.is_evaluation()},
                        {"drawn", drawn},
                        {"delivered", scheduler.Spooled(round.version)},
                        {"rules", JsonOfRules(rules, takes_all, simulation.clients.size())}},
                       waits));
  scheduler.CloseAt(updates.get<size_t>());
  return {};
}

}  // namespace

Status SimulateRound(const JobConfig& config, const OpenRound& round, Scheduler& scheduler,
                     Clock& clock, const KeepWaiting& keep_waiting) {
  if (scheduler.Tick().ready_to_fold) return {};
  const auto waits = [&] { return keep_waiting("the simulation's clients"); };
  return config.hooks.simulation->kind == Simulation::Kind::kLed
             ? Lead(config, round, scheduler, waits)
             : Gather(*config.hooks.channel, scheduler, clock, waits);
}

}  // namespace fedpress
