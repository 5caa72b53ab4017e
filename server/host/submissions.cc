#include "server/host/submissions.h"

#include <utility>

#include <nlohmann/json.hpp>

#include "core/crypto.h"
#include "core/errors.h"
#include "core/model_file.h"
#include "core/text.h"
#include "core/text_file.h"
#include "server/auth/names.h"

namespace fedpress {
namespace {

constexpr int kSubmissionFormat = 1;
constexpr size_t kMaxFileBytes = 1'000'000;

// An index may name shards anywhere, so those are checked too.
Status CheckMayUse(const Path& model, const SubmissionsConfig& allowed) {
  RETURN_IF_ERROR(allowed.CheckModelFile(model));
  ASSIGN_OR_RETURN(const MappedModel mapped, MapModel(model));
  for (const Path& file : mapped.files) RETURN_IF_ERROR(allowed.CheckModelFile(file));
  return {};
}

}  // namespace

Result<Submission> Submission::Read(const Path& folder) {
  const Path path = folder / kRecordFile;
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path, kMaxFileBytes));
  try {
    const nlohmann::json record = nlohmann::json::parse(text);
    if (record.at("format") != kSubmissionFormat)
      return FailedPrecondition("{} is from a later version of fedpress", path.string());
    Submission read{folder, record.at("name"), record.at("submitted_by"), record.at("submitted_at"),
                    record.at("model")};
    RETURN_IF_ERROR(Within(CheckJobName(read.name), "{}", path.string()));
    return read;
  } catch (const nlohmann::json::exception& error) {
    return DataLoss("{} is damaged: {}", path.string(), Quoted(error.what()));
  }
}

Status Submission::WriteRecord() const {
  const nlohmann::ordered_json record = {{"format", kSubmissionFormat},
                                         {"name", name},
                                         {"submitted_by", submitted_by},
                                         {"submitted_at", submitted_at},
                                         {"model", model}};
  return WriteFile(folder / kRecordFile,
                   record.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n");
}

Status Submission::CheckHasModel(const std::vector<std::string>& hashes) const {
  std::vector<std::string> own;
  for (const Path path : model) {
    if (path.is_absolute()) return {};
    ASSIGN_OR_RETURN(const File file, File::Open(folder / path));
    ASSIGN_OR_RETURN(own.emplace_back(), Sha256(file));
  }
  if (own == hashes) return {};
  return FailedPrecondition(
      "job.model is not the file that job {} began with. Undo the change, or submit a new job",
      name);
}

Result<JobConfig> Submission::ReadConfig(const HostConfig& host) const {
  ASSIGN_OR_RETURN(std::string text, ReadTextFile(folder / kJobFile, "TOML", kMaxFileBytes));
  return ConfigFrom(std::move(text), folder / kJobFile, host);
}

Result<JobConfig> Submission::ConfigFrom(std::string text, std::string origin,
                                         const HostConfig& host) const {
  if (text.size() > kMaxFileBytes)
    return InvalidArgument("{} is larger than {}", origin, HumanBytes(kMaxFileBytes));
  SubmittedFile file{std::move(text), std::move(origin), name, {}, state_dir()};
  for (const Path path : model) {
    if (path.is_absolute())
      RETURN_IF_ERROR(Within(CheckMayUse(path, host.submissions), "job.model"));
    file.model.push_back(folder / path);
  }
  return ParseSubmitted(file, host);
}

std::vector<Path> StateFolders(const HostConfig& host) {
  std::vector<Path> folders = {host.state_dir};
  for (const Path& job : EntriesOf(JobsFolder(host)))
    folders.push_back(Submission{job}.state_dir());
  return folders;
}

Result<JobConfig> ReadSubmittedJob(const HostConfig& host, const std::string& name) {
  ASSIGN_OR_RETURN(const std::vector<Path> folders, ListDirectory(JobsFolder(host)));
  std::vector<std::string> names;
  for (const Path& folder : folders) {
    const Result<Submission> submission = Submission::Read(folder);
    if (!submission.ok()) continue;
    if (IsSameName(submission->name, name)) return submission->ReadConfig(host);
    names.push_back(submission->name);
  }
  return NotFound("{} has no job named {}{}", host.state_dir.string(), Quoted(name),
                  Suggestion(name, names));
}

}  // namespace fedpress
