// fedpress export

#include <filesystem>
#include <system_error>

#include "cli/commands.h"
#include "core/errors.h"
#include "server/job/job_config.h"
#include "server/store/snapshot.h"

namespace fedpress::cli {
namespace {

Status CheckIsNotAnInput(const ExportArguments& arguments, const JobConfig& config) {
  std::vector<Path> inputs = config.model;
  inputs.emplace_back(arguments.job_file);
  for (const Path& input : inputs) {
    std::error_code ignored;
    if (std::filesystem::equivalent(input, arguments.output, ignored)) {
      return InvalidArgument("the job needs {} as it is; export to another file", arguments.output);
    }
  }
  return {};
}

}  // namespace

Status Run(const ExportArguments& arguments) {
  ASSIGN_OR_RETURN(const JobConfig config, ReadJobFile(arguments.job_file));
  RETURN_IF_ERROR(CheckIsNotAnInput(arguments, config));
  ASSIGN_OR_RETURN(const std::optional<Snapshot> snapshot, Snapshot::Read(config.state_dir));
  if (!snapshot) {
    return NotFound("{} holds no job yet; `fedpress serve` starts it", config.state_dir.string());
  }
  const uint32_t round = arguments.round.value_or(snapshot->head.record.round);
  RETURN_IF_ERROR(snapshot->Export(round, arguments.output));
  fmt::print("Wrote the model after round {} to {}.\n", round, arguments.output);
  return {};
}

}  // namespace fedpress::cli
