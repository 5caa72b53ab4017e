#include "server/backup/backup.h"

#include <algorithm>
#include <functional>
#include <set>
#include <system_error>
#include <utility>

#include "core/errors.h"
#include "core/model_file.h"
#include "server/backup/state_copy.h"
#include "server/config/job_tensors.h"
#include "server/host/submissions.h"
#include "server/storage/snapshot.h"

namespace fedpress {
namespace {

constexpr const char* kJobFile = "job.toml";
constexpr const char* kStateDir = "state";

bool IsFile(const Path& path) {
  std::error_code ignored;
  return is_regular_file(path, ignored);
}

// Calls `visit` with each string in `node` and below it.
void VisitStrings(toml::node& node, const std::function<void(std::string&)>& visit) {
  if (auto* text = node.as_string()) visit(text->get());
  if (toml::array* items = node.as_array()) {
    for (toml::node& item : *items) VisitStrings(item, visit);
  }
  if (toml::table* table = node.as_table()) {
    for (auto& [key, value] : *table) VisitStrings(value, visit);
  }
}

// The state folder has no hash of that file, but one of each of its tensors.
Status CheckFirstModel(const JobConfig& config) {
  ASSIGN_OR_RETURN(const MappedModel model, MapModel(config.model));
  ASSIGN_OR_RETURN(const JobTensors tensors, JobTensors::Resolve(config, model));
  ASSIGN_OR_RETURN(const Snapshot snapshot, Snapshot::ReadStarted(config.state_dir));
  return snapshot.CheckSameModel(model, tensors.slots);
}

class Backup {
 public:
  Backup(const JobConfig& config, BackupFolder& folder) : config_(config), folder_(folder) {}

  // The jobs come first. What devices have enrolled or been revoked by the end is then in it too.
  Result<BackupSummary> Take() && {
    ASSIGN_OR_RETURN(const std::vector<Path> jobs, ListDirectory(JobsFolder(config_)));
    RETURN_IF_ERROR(CopyMainJob(/*has_others=*/!jobs.empty()));
    for (const Path& job : jobs) RETURN_IF_ERROR(CopySubmittedJob(job));
    RETURN_IF_ERROR(CopyFilesIn(HostFolder(config_)));
    RETURN_IF_ERROR(CopyFilesIn(InvitationsFolder(config_)));
    RETURN_IF_ERROR(CopyJobFile());
    ASSIGN_OR_RETURN(summary_.bytes, folder_.Finish());
    summary_.warnings = std::move(folder_.warnings());
    return std::move(summary_);
  }

 private:
  Path InState(const Path& path) const {
    return kStateDir / path.lexically_relative(config_.state_dir);
  }

  Status CopyFilesIn(const Path& folder) {
    ASSIGN_OR_RETURN(const std::vector<Path> entries, ListDirectory(folder));
    for (const Path& entry : entries) {
      if (IsFile(entry) && entry.extension() != DraftFile::kExtension)
        RETURN_IF_ERROR(folder_.CopyIfPresent(entry, InState(entry)));
    }
    return {};
  }

  // Without its state the job would start over, with a new privacy account; so it is stopped.
  Status CopyMainJob(bool has_others) {
    const Result<std::optional<uint32_t>> round = CopyState(config_.state_dir, kStateDir, folder_);
    if (!round.ok() && has_others && IsLoss(round.status())) {
      folder_.Drop(kStateDir);
      NoteFault(config_.name, "is left out", round.status());
      return folder_.Write(Path(kStateDir) / kStoppedFile, "");
    }
    RETURN_IF_ERROR(round.status());
    if (!*round) return NotFound("no job has been started in {}", config_.state_dir.string());
    summary_.rounds[config_.name] = **round;
    NoteFault(config_.name, "needs its first model back", CheckFirstModel(config_));
    return {};
  }

  void NoteFault(const std::string& job, std::string_view fault, const Status& why) {
    if (!why.ok())
      summary_.faults.push_back(fmt::format("job {} {}: {}", job, fault, why.message()));
  }

  // Its file is rewritten only if it names a plug-in that gets another place.
  Status CopySubmittedFile(const Path& file) {
    Result<toml::table> document = ParseTomlFile(file);
    toml::node* plugins = document.ok() ? (*document)["compression"]["plugins"].node() : nullptr;
    bool has_moved = false;
    if (plugins != nullptr)
      VisitStrings(*plugins, [&](std::string& text) { has_moved |= Repoint(text); });
    return has_moved ? folder_.Write(InState(file), TomlText(*document) + "\n") : Status();
  }

  Status CopySubmission(const Path& folder) {
    ASSIGN_OR_RETURN(const Submission job, Submission::Read(folder));
    RETURN_IF_ERROR(CopySubmittedFile(folder / Submission::kJobFile));
    RETURN_IF_ERROR(CopyFilesIn(folder));
    ASSIGN_OR_RETURN(const std::optional<uint32_t> round,
                     CopyState(job.state_dir(), InState(job.state_dir()), folder_));
    const Result<JobConfig> config = job.ReadConfig(config_);
    const Status model = config.ok() && round ? CheckFirstModel(*config) : Status();
    if (!Exists(folder)) return {};
    summary_.rounds[job.name] = round.value_or(0);
    NoteFault(job.name, "needs its first model back", model);
    if (!job.model.empty() && Path(job.model[0]).is_absolute()) {
      folder_.warnings().push_back(
          fmt::format("job {} also needs {}, which is not copied", job.name, job.model[0]));
    }
    return {};
  }

  // One job's damage must not cost the others their backup. A job may be removed meanwhile.
  Status CopySubmittedJob(const Path& folder) {
    Status copied = CopySubmission(folder);
    if (copied.ok() && Exists(folder)) return {};
    folder_.Drop(InState(folder));
    if (!Exists(folder)) return {};
    if (!IsLoss(copied)) return copied;
    NoteFault(folder.filename(), "is left out", copied);
    return {};
  }

  // A file within the job file's folder keeps its place, so that defaults find it.
  Path PlaceOf(const Path& file) const {
    const Path whole = Absolute(file).lexically_normal();
    const Path within = whole.lexically_relative(Absolute(config_.folder / ".").lexically_normal());
    const bool keeps_place = !within.empty() && *within.begin() != ".." &&
                             *within.begin() != kStateDir && within != kJobFile;
    return keeps_place ? within : "outside" / whole.relative_path();
  }

  // What the job file names, and what lies beside it for its commands and for admins.
  std::set<Path> NamedFiles() const {
    std::set<Path> files = config_.Files();
    files.insert(config_.folder / "tls/admin.toml");
    std::vector<std::vector<std::string>> commands = config_.submissions.commands;
    for (const auto& [key, command] : config_.Commands()) commands.push_back(command.words);
    for (const std::vector<std::string>& words : commands) {
      for (const std::string& word : words) {
        const Path file = config_.folder / word;
        std::error_code ignored;
        if (PlaceOf(file) == Path(word).lexically_normal() && !is_symlink(file, ignored) &&
            IsFile(file))
          files.insert(file);
      }
    }
    return files;
  }

  // Makes a setting that names a file name its copy, and returns whether that is a change.
  bool Repoint(std::string& text) const {
    const Path path = config_.folder / text;
    const auto is_it = [&](const Path& file) { return PlaceOf(file) == PlaceOf(path); };
    if (std::ranges::count(config_.submissions.model_folders, path) > 0) {
      text = Absolute(path);
      return true;
    }
    if (PlaceOf(path) == Path(text).lexically_normal() || std::ranges::none_of(files_, is_it))
      return false;
    text = PlaceOf(path);
    return true;
  }

  Status CopyJobFile() {
    const Result<MappedModel> model = MapModel(config_.model);
    toml::array shards;
    for (const Path& file : model.ok() ? model->files : config_.model) {
      RETURN_IF_ERROR(folder_.CopyIfPresent(file, PlaceOf(file)));
      shards.push_back(PlaceOf(file).string());
    }
    for (const Path& file : files_) RETURN_IF_ERROR(folder_.CopyIfPresent(file, PlaceOf(file)));

    ASSIGN_OR_RETURN(toml::table document, ParseToml(config_.tables, kJobFile));
    ASSIGN_OR_RETURN(toml::table job, ParseToml(config_.job_tables, kJobFile));
    const auto repoint = [this](std::string& text) { Repoint(text); };
    VisitStrings(document, repoint);
    if (toml::node* plugins = job["compression"]["plugins"].node()) VisitStrings(*plugins, repoint);
    if (toml::table* server = document["server"].as_table()) server->erase("state_dir");
    job["job"].as_table()->insert_or_assign("name", config_.name);
    job["job"].as_table()->insert_or_assign("model", std::move(shards));
    for (auto& [name, table] : job) document.insert(name, std::move(table));
    return folder_.Write(kJobFile, TomlText(document) + "\n");
  }

  const JobConfig& config_;
  BackupFolder& folder_;
  const std::set<Path> files_ = NamedFiles();
  BackupSummary summary_;
};

}  // namespace

Result<BackupSummary> BackUp(const JobConfig& config, const Path& destination) {
  ASSIGN_OR_RETURN(BackupFolder folder, BackupFolder::Create(destination));
  return Backup(config, folder).Take();
}

}  // namespace fedpress
