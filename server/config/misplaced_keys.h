#ifndef FEDPRESS_SERVER_CONFIG_MISPLACED_KEYS_H_
#define FEDPRESS_SERVER_CONFIG_MISPLACED_KEYS_H_

#include <set>
#include <string>
#include <vector>

#include "core/toml_reader.h"

namespace fedpress {

// [job.config] and [selection.require] take any key, so a setting typed below one of them would
// silently have no effect. Gives a warning for each key there that seems to be among `settings`,
// which are full names such as "job.rounds".
std::vector<std::string> FindMisplacedKeys(const toml::table& document, const std::string& file,
                                           const std::set<std::string>& settings);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_CONFIG_MISPLACED_KEYS_H_
