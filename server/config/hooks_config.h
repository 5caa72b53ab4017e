#ifndef FEDPRESS_SERVER_CONFIG_HOOKS_CONFIG_H_
#define FEDPRESS_SERVER_CONFIG_HOOKS_CONFIG_H_

#include <memory>
#include <string>
#include <vector>

#include "server/system/hook_channel.h"

namespace fedpress {

class TomlReader;
struct Simulation;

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

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_CONFIG_HOOKS_CONFIG_H_
