// fedpress backup

#include "server/backup/backup.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cli/commands.h"
#include "cli/output.h"
#include "core/errors.h"
#include "core/text.h"

namespace fedpress::cli {

Status Run(const BackupArguments& arguments) {
  ASSIGN_OR_RETURN(const JobConfig config, arguments.ReadJob());
  ASSIGN_OR_RETURN(const BackupSummary done, BackUp(config, arguments.output));
  arguments.Audit("backup", "to " + Absolute(arguments.output).string());
  for (const std::string& warning : done.warnings) Warn(warning);
  std::vector<std::string> jobs;
  jobs.reserve(done.rounds.size());
  for (const auto& [name, round] : done.rounds)
    jobs.push_back(fmt::format("{} after round {}", name, round));
  fmt::print("Wrote {} to {}: {}.\n", HumanBytes(done.bytes), arguments.output, Joined(jobs));
  if (done.faults.empty()) return {};
  return DataLoss("the backup is not whole: {}", fmt::join(done.faults, "; "));
}

}  // namespace fedpress::cli
