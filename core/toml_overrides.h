// Settings from a command line or the environment, laid over a TOML file's.

#ifndef FEDPRESS_CORE_TOML_OVERRIDES_H_
#define FEDPRESS_CORE_TOML_OVERRIDES_H_

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "core/toml_reader.h"

namespace fedpress {

struct Override {
  // From "key=value".
  static Result<Override> Parse(std::string_view setting, std::string origin);

  std::string key;     // Dotted, as in TOML. A number picks from a list: "layer.0.upload".
  std::string value;   // TOML if it is that, and otherwise a string.
  std::string origin;  // What messages name instead of a file and line.
};

// PREFIX_JOB__ROUNDS sets job.rounds. The doubled underscore keeps these apart from the variables
// that Kubernetes makes for services.
std::vector<Override> OverridesFromEnvironment(std::string_view prefix);

// Fails if a variable would set one of `keys`, but for its single underscores.
Status CheckNoNearMiss(std::string_view prefix, const std::set<std::string>& keys);

Status Apply(const Override& change, toml::table& document);

}  // namespace fedpress

#endif  // FEDPRESS_CORE_TOML_OVERRIDES_H_
