// fedpress export

#include <algorithm>
#include <filesystem>
#include <system_error>

#include "cli/admin_connection.h"
#include "cli/output.h"
#include "core/crypto.h"
#include "core/errors.h"
#include "server/host/model_export.h"
#include "server/host/submissions.h"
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
  const bool is_state = Exists(folder / Submission::kRecordFile) ||
                        ((Exists(folder.parent_path() / kLockFile) ||
                          equivalent(folder.parent_path(), config.state_dir, ignored)) &&
                         folder.filename().string().starts_with("epoch-"));
  if (is_state || std::ranges::any_of(config.model, is_output) ||
      (model.ok() && std::ranges::any_of(model->files, is_output))) {
    return InvalidArgument("the job needs {} as it is; export to another file", output.string());
  }
  if (MapModel(output).ok()) return {};
  return InvalidArgument("{} exists and is not a model; export to another file", output.string());
}

Result<uint32_t> ExportHere(const ExportArguments& arguments) {
  ASSIGN_OR_RETURN(const JobConfig config, arguments.ReadChosenJob());
  if (!arguments.job.empty()) {
    ASSIGN_OR_RETURN(const JobConfig main, arguments.ReadJob());
    RETURN_IF_ERROR(CheckMayReplace(arguments.output, main));
  }
  RETURN_IF_ERROR(CheckMayReplace(arguments.output, config));
  const ExportQuery query{arguments.round, arguments.best, arguments.before_rollback,
                          arguments.trainable};
  ASSIGN_OR_RETURN(const Exported exported, ExportModel(config, query, arguments.output));
  if (!exported.warning.empty()) Warn(exported.warning);
  return exported.round;
}

Result<uint32_t> ExportFromServer(const ExportArguments& arguments) {
  RETURN_IF_ERROR(CheckMayReplace(arguments.output, JobConfig()));
  ASSIGN_OR_RETURN(DraftFile draft, DraftFile::Create(arguments.output));
  v1::HostRequest request;
  v1::HostRequest::Export& asked = *request.mutable_export_model();
  if (arguments.round) asked.set_round(*arguments.round);
  if (arguments.before_rollback) asked.set_before_rollback(*arguments.before_rollback);
  asked.set_best(arguments.best);
  asked.set_trainable(arguments.trainable);
  ASSIGN_OR_RETURN(AdminConnection server, AdminConnection::Open(arguments));
  ASSIGN_OR_RETURN(const v1::HostResponse response, server.Call(request));
  uint64_t offset = 0;
  RETURN_IF_ERROR(server.Fetch(response.parcel(), [&](std::string_view part) {
    return draft.file().WriteAt(std::exchange(offset, offset + part.size()), AsBytes(part));
  }));
  ASSIGN_OR_RETURN(const std::string sha256, Sha256(draft.file()));
  if (sha256 != response.parcel().sha256())
    return DataLoss("the model has changed on its way here");
  RETURN_IF_ERROR(draft.Publish());
  return response.round();
}

}  // namespace

Status Run(const ExportArguments& arguments) {
  ASSIGN_OR_RETURN(const bool is_remote, IsCredentialsFile(arguments.job_file));
  ASSIGN_OR_RETURN(const uint32_t round,
                   is_remote ? ExportFromServer(arguments) : ExportHere(arguments));
  fmt::print("Wrote the model after round {} to {}.\n", round, arguments.output);
  return {};
}

}  // namespace fedpress::cli
