#include "server/backup/backup.h"

#include <algorithm>
#include <functional>
#include <set>
#include <sstream>
#include <system_error>
#include <utility>

#include "core/errors.h"
#include "core/model_file.h"
#include "server/backup/state_copy.h"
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

class Backup {
 public:
  Backup(const JobConfig& config, BackupFolder& folder) : config_(config), folder_(folder) {}

  // The jobs come first. What devices have enrolled or been revoked by the end is then in it too.
  Result<BackupSummary> Take() && {
    ASSIGN_OR_RETURN(const std::optional<uint32_t> round,
                     CopyState(config_.state_dir, kStateDir, folder_));
    if (!round) return NotFound("no job has been started in {}", config_.state_dir.string());
    summary_.rounds[config_.name] = *round;
    ASSIGN_OR_RETURN(const std::vector<Path> jobs, ListDirectory(JobsFolder(config_)));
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

  Status CopySubmission(const Path& folder) {
    ASSIGN_OR_RETURN(const Submission job, Submission::Read(folder));
    RETURN_IF_ERROR(CopyFilesIn(folder));
    ASSIGN_OR_RETURN(const std::optional<uint32_t> round,
                     CopyState(job.state_dir(), InState(job.state_dir()), folder_));
    if (Exists(folder)) summary_.rounds[job.name] = round.value_or(0);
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
    summary_.left_out.push_back(
        fmt::format("{}: {}", folder.filename().string(), copied.message()));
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

  Status CopyJobFile() {
    ASSIGN_OR_RETURN(const MappedModel model, MapModel(config_.model));
    toml::array shards;
    for (const Path& file : model.files) {
      RETURN_IF_ERROR(folder_.CopyIfPresent(file, PlaceOf(file)));
      shards.push_back(PlaceOf(file).string());
    }
    const std::set<Path> files = NamedFiles();
    for (const Path& file : files) RETURN_IF_ERROR(folder_.CopyIfPresent(file, PlaceOf(file)));

    ASSIGN_OR_RETURN(toml::table document, ParseToml(config_.tables, kJobFile));
    ASSIGN_OR_RETURN(toml::table job, ParseToml(config_.job_tables, kJobFile));
    const auto repoint = [&](std::string& text) {
      const Path path = config_.folder / text;
      if (files.contains(path) && PlaceOf(path) != Path(text).lexically_normal())
        text = PlaceOf(path);
      if (std::ranges::count(config_.submissions.model_folders, path) > 0) text = Absolute(path);
    };
    VisitStrings(document, repoint);
    if (toml::node* plugins = job["compression"]["plugins"].node()) VisitStrings(*plugins, repoint);
    if (toml::table* server = document["server"].as_table()) server->erase("state_dir");
    job["job"].as_table()->insert_or_assign("name", config_.name);
    job["job"].as_table()->insert_or_assign("model", std::move(shards));
    for (auto& [name, table] : job) document.insert(name, std::move(table));
    return folder_.Write(kJobFile, (std::ostringstream() << document << "\n").str());
  }

  const JobConfig& config_;
  BackupFolder& folder_;
  BackupSummary summary_;
};

}  // namespace

Result<BackupSummary> BackUp(const JobConfig& config, const Path& destination) {
  ASSIGN_OR_RETURN(BackupFolder folder, BackupFolder::Create(destination));
  return Backup(config, folder).Take();
}

}  // namespace fedpress
