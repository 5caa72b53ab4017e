#ifndef FEDPRESS_SERVER_CONFIG_TASK_CONFIG_H_
#define FEDPRESS_SERVER_CONFIG_TASK_CONFIG_H_

#include <map>

#include "fedpress/config.h"
#include "server/storage/records.h"

namespace fedpress {

class TomlReader;

// What tasks are handed: [job.config], as [[job.schedule]] changes it from round to round.
class TaskConfig {
 public:
  static TaskConfig Read(TomlReader& job_table);

  // Sets these keys from `round` on, until a later change sets them again.
  void Change(uint32_t round, const Config& entries);

  // A hook's value takes the place of all that the file has for its key up to the hook's round,
  // unless that has been edited since.
  Config At(uint32_t round, const ConfigChanges& by_hook = {}) const;

  // What the file alone gives the key in this round.
  std::string JsonOf(const std::string& key, uint32_t round) const;

  static Result<ConfigValue> Parse(const std::string& key, const ConfigChange& change);

 private:
  std::map<uint32_t, std::map<std::string, ConfigValue>> changes_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_CONFIG_TASK_CONFIG_H_
