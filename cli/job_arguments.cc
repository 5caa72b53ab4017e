#include <string>
#include <string_view>
#include <vector>

#include "cli/commands.h"
#include "core/errors.h"
#include "server/config/job_config.h"

namespace fedpress::cli {

constexpr std::string_view kPrefix = "FEDPRESS_";

Result<std::vector<Override>> JobArguments::Overrides() const {
  std::vector<Override> overrides = OverridesFromEnvironment(kPrefix);
  for (const std::string& setting : settings) {
    ASSIGN_OR_RETURN(overrides.emplace_back(), Override::Parse(setting, "--set"));
  }
  return overrides;
}

Result<JobConfig> JobArguments::ReadJob() const {
  ASSIGN_OR_RETURN(const std::vector<Override> overrides, Overrides());
  ASSIGN_OR_RETURN(JobConfig config, ReadJobFile(job_file, overrides));
  RETURN_IF_ERROR(CheckNoNearMiss(kPrefix, config.keys));
  return config;
}

}  // namespace fedpress::cli
