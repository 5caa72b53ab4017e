#ifndef FEDPRESS_SERVER_CONFIG_TASK_CONFIG_H_
#define FEDPRESS_SERVER_CONFIG_TASK_CONFIG_H_

#include <map>

#include "fedpress/config.h"

namespace fedpress {

class TomlReader;

// What tasks are handed: [job.config], as [[job.schedule]] changes it from round to round.
class TaskConfig {
 public:
  static TaskConfig Read(TomlReader& job_table);

  // Sets these keys from `round` on, until a later change sets them again.
  void Change(uint32_t round, const Config& entries);

  Config At(uint32_t round) const;

 private:
  std::map<uint32_t, std::map<std::string, ConfigValue>> changes_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_CONFIG_TASK_CONFIG_H_
