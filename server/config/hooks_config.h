#ifndef FEDPRESS_SERVER_CONFIG_HOOKS_CONFIG_H_
#define FEDPRESS_SERVER_CONFIG_HOOKS_CONFIG_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/scheduling/round.h"
#include "server/system/hook_channel.h"

namespace fedpress {

class TomlReader;
struct JobConfig;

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

// The Python functions that a job calls.
struct HooksConfig {
  static HooksConfig Read(TomlReader& job_table);

  bool IsOn() const { return evaluate || aggregate || on_round; }
  Status CheckAreAmong(const std::vector<std::string>& given) const;

  bool evaluate = false;
  bool aggregate = false;
  bool on_round = false;

  // Not from the file, and only for the main job.
  std::shared_ptr<HookChannel> channel;
  std::shared_ptr<const Simulation> simulation;
};

// `facts` are the channel's reply to "describe", which say whether the job is simulated.
Status AttachHooks(const std::shared_ptr<HookChannel>& channel, const nlohmann::json& facts,
                   JobConfig& job);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_CONFIG_HOOKS_CONFIG_H_
