#include <pwd.h>
#include <unistd.h>

#include <string>
#include <string_view>
#include <vector>

#include "cli/commands.h"
#include "cli/output.h"
#include "core/errors.h"
#include "server/auth/names.h"
#include "server/host/audit_log.h"
#include "server/host/submissions.h"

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

void JobArguments::Audit(std::string action, std::string detail, std::string job) const {
  const Result<JobConfig> config = ReadJob();
  if (!config.ok() || !Exists(config->state_dir)) return;
  const passwd* user = ::getpwuid(::getuid());
  const Status written = AppendToAuditLog(
      *config, {.who = user != nullptr ? user->pw_name : std::to_string(::getuid()),
                .from = "the command line",
                .action = std::move(action),
                .job = std::move(job),
                .detail = std::move(detail)});
  if (!written.ok()) Warn("this is not in the audit log: " + written.message());
}

Result<JobConfig> AdminArguments::ReadChosenJob() const {
  ASSIGN_OR_RETURN(JobConfig main, ReadJob());
  if (job.empty() || IsSameName(job, main.name)) return main;
  return ReadSubmittedJob(main, job);
}

}  // namespace fedpress::cli
