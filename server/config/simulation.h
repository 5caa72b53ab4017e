#ifndef FEDPRESS_SERVER_CONFIG_SIMULATION_H_
#define FEDPRESS_SERVER_CONFIG_SIMULATION_H_

#include <optional>
#include <string>
#include <vector>

#include "server/config/job_config.h"

namespace fedpress {

// The clients of a simulation, all of which the process with the hooks knows.
struct Simulation {
  enum class Kind : uint8_t {
    kGathered,  // They run by themselves. Each draw waits for them, so that it can be repeated.
    kLed,       // They run when they are told to, and the rules' times are simulated.
  };

  Kind kind = Kind::kGathered;
  std::vector<std::string> clients;
  RoundRules training;  // As the job file has them.
  std::optional<RoundRules> evaluation;
};

// Makes the job a simulated one. It must have its hooks' channel.
Status Simulate(Simulation::Kind kind, std::vector<std::string> clients, JobConfig& job);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_CONFIG_SIMULATION_H_
