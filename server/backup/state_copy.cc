#include "server/backup/state_copy.h"

#include <utility>
#include <vector>

#include "core/errors.h"
#include "server/storage/published_folder.h"
#include "server/storage/snapshot.h"

namespace fedpress {
namespace {

// A commit, with the files that the job needs to go on from it. An open file outlives its pruning.
struct HeldCommit {
  Snapshot snapshot;
  std::vector<std::pair<StoredFile, File>> files;
};

Result<HeldCommit> Hold(Snapshot snapshot) {
  const Commit& head = snapshot.head;
  std::vector<StoredFile> needed = head.chain ? head.chain->Files() : std::vector<StoredFile>();
  needed.insert(needed.end(), {head.master, head.job, snapshot.job.fixed, snapshot.job.token_key});
  if (head.state) needed.push_back(head.state->file);
  if (head.best) needed.push_back(head.best->master);
  HeldCommit held;
  for (const StoredFile& file : needed) {
    ASSIGN_OR_RETURN(File opened, File::Open(snapshot.folder / file.path));
    held.files.emplace_back(file, std::move(opened));
  }
  held.snapshot = std::move(snapshot);
  return held;
}

// If a file has been pruned before it could be opened, there is a newer commit.
Result<std::optional<HeldCommit>> HoldNewest(const Path& folder) {
  for (std::string last_tried;;) {
    ASSIGN_OR_RETURN(const std::optional<Snapshot> snapshot, Snapshot::Read(folder));
    if (!snapshot) return std::nullopt;
    Result<HeldCommit> held = Hold(*snapshot);
    if (held.ok()) return *std::move(held);
    if (std::exchange(last_tried, snapshot->head_file.path) == snapshot->head_file.path)
      return held.status();
  }
}

// Every record, and the models that have not been pruned.
Status CopyHistory(const Snapshot& snapshot, const Path& name, BackupFolder& backup) {
  const auto leave_out = [&](const Status& damage) {
    backup.warnings().push_back("the job can go on without this: " + damage.message());
  };
  Status copied;
  RETURN_IF_ERROR(snapshot.WalkHistory(
      [&](const StoredFile& record, const Commit& commit) {
        if (backup.Has(name / record.path)) return false;
        std::vector<StoredFile> files = {record, commit.master};
        if (commit.state) files.push_back(commit.state->file);
        for (const StoredFile& file : files) {
          copied = backup.CopyIfPresent(snapshot.folder / file.path, name / file.path, file.sha256);
          if (IsLoss(copied)) {
            backup.Drop(name / file.path);
            leave_out(std::exchange(copied, {}));
          }
          if (!copied.ok()) return false;
        }
        return true;
      },
      leave_out));
  return copied;
}

// A model that stops being published meanwhile is left out, as if that had been a moment earlier.
Status CopyPublished(const Path& folder, const Path& name, BackupFolder& backup) {
  ASSIGN_OR_RETURN(PublishedRecord published, PublishedFolder(folder).Read());
  for (const Checkpoint& model : published.models) {
    const StoredFile& file = model.master;
    RETURN_IF_ERROR(backup.CopyIfPresent(folder / file.path, name / file.path, file.sha256));
  }
  std::erase_if(published.models,
                [&](const Checkpoint& model) { return !backup.Has(name / model.master.path); });
  if (published.models.empty()) return {};
  return backup.Write(name / kPublishedFolder / kPublishedRecordFile, ToJson(published));
}

}  // namespace

Result<std::optional<uint32_t>> CopyState(const Path& folder, const Path& name,
                                          BackupFolder& backup) {
  // This comes first, so that no published model is newer than the commit.
  if (const Status copied = CopyPublished(folder, name, backup); !copied.ok()) {
    if (!IsLoss(copied)) return copied;
    backup.Drop(name / kPublishedFolder);
    backup.warnings().push_back("the published models are left out: " + copied.message());
  }
  ASSIGN_OR_RETURN(const std::optional<HeldCommit> held, HoldNewest(folder));
  if (!held) return std::nullopt;
  const Snapshot& snapshot = held->snapshot;
  ASSIGN_OR_RETURN(const std::optional<Pointer> newest, ReadPointer(folder));
  for (const char* file :
       {kPausedFile, kStoppedFile, kFewestInSumFile, kDrawsAheadFile, kSteeringFile})
    RETURN_IF_ERROR(backup.CopyIfPresent(folder / file, name / file));
  for (const auto& [stored, file] : held->files)
    RETURN_IF_ERROR(backup.Copy(file, name / stored.path, stored.sha256));

  RETURN_IF_ERROR(CopyHistory(snapshot, name, backup));
  for (const Rollback& rollback : snapshot.head.rollbacks) {
    const Result<Snapshot> replaced = snapshot.BeforeRollback(rollback.number);
    if (IsLoss(replaced.status())) continue;  // That may be why the job was rolled back.
    RETURN_IF_ERROR(replaced.status());
    RETURN_IF_ERROR(CopyHistory(*replaced, name, backup));
  }
  RETURN_IF_ERROR(backup.Write(name / kPointerFile,
                               ToJson(Pointer{.commit = snapshot.head_file,
                                              .sequence = newest.value_or(Pointer()).sequence})));
  return snapshot.head.record.round;
}

}  // namespace fedpress
