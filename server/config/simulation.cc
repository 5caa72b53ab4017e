#include "server/config/simulation.h"

#include <utility>

#include "core/errors.h"

namespace fedpress {
namespace {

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

Status Simulate(Simulation::Kind kind, std::vector<std::string> clients, JobConfig& job) {
  const size_t count = clients.size();
  job.hooks.simulation = std::make_shared<const Simulation>(
      Simulation{kind, std::move(clients), job.round_rules, job.evaluation.rules});
  if (kind != Simulation::Kind::kLed) return {};
  if (job.round_rules.min_gap.count() > 0)
    return InvalidArgument(
        "selection.min_gap goes by the real clock, so `train=` cannot simulate it");
  LeaveToLeader(count, job.round_rules);
  if (job.evaluation.rules) LeaveToLeader(count, *job.evaluation.rules);
  job.privacy.step_timeout = job.round_rules.timeout;
  return {};
}

}  // namespace fedpress
