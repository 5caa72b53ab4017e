#include "server/relay/mirror.h"

#include <optional>
#include <utility>
#include <vector>

#include "core/errors.h"
#include "core/text.h"
#include "server/job/claims.h"
#include "server/storage/layout.h"

namespace fedpress {

Result<Mirror> Mirror::Open(const Path& state_dir) {
  const Path folder = state_dir / kMirrorFolder;
  ASSIGN_OR_RETURN(const std::optional<Pointer> job, ReadPointer(state_dir));
  ASSIGN_OR_RETURN(const bool is_relays, IsPresent(folder));
  if (job || (!is_relays && !CheckHoldsNoProgress(state_dir).ok()))
    return FailedPrecondition("{} holds a job; give the relay a server.state_dir of its own",
                              state_dir.string());
  RETURN_IF_ERROR(MakeDirectories(folder));
  ASSIGN_OR_RETURN(File lock, File::OpenOrCreate(folder / kLockFile));
  ASSIGN_OR_RETURN(const bool locked, lock.TryLock());
  if (!locked) return FailedPrecondition("another relay is using {}", state_dir.string());
  return Mirror(folder, std::move(lock));
}

Result<Snapshot> Mirror::Fetch(const std::string& commit, Root& root, const std::stop_token& stop) {
  Snapshot snapshot{.folder = folder_};
  ASSIGN_OR_RETURN(snapshot.head, FromJson<Commit>(commit));
  RETURN_IF_ERROR(Copy(snapshot.head.job, root, stop));
  ASSIGN_OR_RETURN(const std::string job, snapshot.ReadText(snapshot.head.job));
  ASSIGN_OR_RETURN(snapshot.job, FromJson<JobRecord>(job));

  const auto copy_all = [&]() -> Status {
    for (const StoredFile& file : FilesForRelays(snapshot.head, snapshot.job))
      RETURN_IF_ERROR(Copy(file, root, stop));
    return {};
  };
  Status copied = copy_all();
  // Patches only save traffic, so the relay does without them if the root cannot give them.
  if (!copied.ok() && std::exchange(snapshot.head.chain, std::nullopt)) copied = copy_all();
  RETURN_IF_ERROR(copied);

  std::set<Path> needed;
  std::set<std::string> hashes;
  for (const StoredFile& file : FilesForRelays(snapshot.head, snapshot.job)) {
    needed.insert(folder_ / file.path);
    hashes.insert(file.sha256);
  }
  checked_ = std::move(hashes);
  ASSIGN_OR_RETURN(const std::vector<Path> epochs, EpochFolders(folder_));
  for (const Path& epoch : epochs) {
    ASSIGN_OR_RETURN(std::vector<Path> files, ListDirectory(epoch));
    const size_t kept =
        std::erase_if(files, [&](const Path& file) { return needed.contains(file); });
    for (const Path& file : kept == 0 ? std::vector{epoch} : files) Discard(file);
  }
  return snapshot;
}

Status Mirror::Copy(const StoredFile& file, Root& root, const std::stop_token& stop) {
  if (!file.path.starts_with(kEpochPrefix) || file.path.find("..") != std::string::npos)
    return DataLoss("the root names the file {}", Quoted(file.path));
  const Path path = folder_ / file.path;
  const Snapshot copies{.folder = folder_};
  if (Exists(path) && (checked_.contains(file.sha256) || copies.Verify(file).ok())) return {};

  RETURN_IF_ERROR(MakeDirectories(path.parent_path()));
  ASSIGN_OR_RETURN(DraftFile draft, DraftFile::Create(path, Access::kOwnerOnly));
  for (uint64_t offset = 0;;) {
    ASSIGN_OR_RETURN(const std::string part, root.Read(file.path, offset, stop));
    if (part.empty()) break;
    RETURN_IF_ERROR(
        draft.file().WriteAt(std::exchange(offset, offset + part.size()), AsBytes(part)));
  }
  RETURN_IF_ERROR(draft.Rename());  // It is checked again after a restart, so it needs no sync.
  Status whole = copies.Verify(file);
  if (!whole.ok()) Discard(path);
  return whole;
}

}  // namespace fedpress
