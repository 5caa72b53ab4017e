// fedpress export

#include <algorithm>
#include <filesystem>
#include <system_error>

#include "cli/commands.h"
#include "core/errors.h"
#include "server/config/job_config.h"
#include "server/storage/snapshot.h"

namespace fedpress::cli {
namespace {

// An export may replace an earlier one, but nothing else that a job could need.
Status CheckMayReplace(const Path& output, const JobConfig& config) {
  std::error_code ignored;
  if (!is_regular_file(output, ignored) || file_size(output, ignored) == 0) return {};
  const auto is_output = [&](const Path& path) { return equivalent(path, output, ignored); };
  const Result<MappedModel> model = MapModel(config.model);
  const Path folder = canonical(output, ignored).parent_path();
  const bool is_state = equivalent(folder.parent_path(), config.state_dir, ignored) &&
                        folder.filename().string().starts_with("epoch-");
  if (is_state || std::ranges::any_of(config.model, is_output) ||
      (model.ok() && std::ranges::any_of(model->files, is_output))) {
    return InvalidArgument("the job needs {} as it is; export to another file", output.string());
  }
  if (MapModel(output).ok()) return {};
  return InvalidArgument("{} exists and is not a model; export to another file", output.string());
}

}  // namespace

Status Run(const ExportArguments& arguments) {
  ASSIGN_OR_RETURN(const JobConfig config, arguments.ReadJob());
  RETURN_IF_ERROR(CheckMayReplace(arguments.output, config));
  ASSIGN_OR_RETURN(Snapshot snapshot, Snapshot::Salvage(config.state_dir));
  // Whichever model is exported, the job has spent this much.
  std::optional<PrivacySpent> account = snapshot.head.privacy;
  if (account && snapshot.lost_rounds > 0)
    account = config.privacy.Charged(*account, account->rounds_charged + snapshot.lost_rounds);
  if (arguments.before_rollback) {
    ASSIGN_OR_RETURN(snapshot, snapshot.BeforeRollback(*arguments.before_rollback));
  }
  snapshot.head.privacy = account;
  if (!snapshot.damage.ok()) {
    if (!arguments.round && !arguments.best) {
      return DataLoss("{}. The newest round that is intact is exported with --round {}",
                      snapshot.damage.message(), snapshot.round_to_resume);
    }
    fmt::print(stderr, "fedpress: warning: {}\n", snapshot.damage.message());
  }
  const std::optional<BestModel>& best = snapshot.head.best;
  if (arguments.best && !best)
    return NotFound(
        "there is no best model yet; it needs evaluation.best, and an evaluation with that metric");
  const uint32_t round =
      arguments.best ? best->round : arguments.round.value_or(snapshot.head.record.round);
  RETURN_IF_ERROR(snapshot.Export(round, arguments.output, arguments.trainable));
  fmt::print("Wrote the model after round {} to {}.\n", round, arguments.output);
  return {};
}

}  // namespace fedpress::cli
