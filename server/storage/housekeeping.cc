#include "server/storage/housekeeping.h"

#include <algorithm>
#include <span>

#include "core/errors.h"
#include "server/storage/layout.h"
#include "server/storage/snapshot.h"

namespace fedpress {
namespace {

std::set<Path> CheckpointFiles(const Path& folder, const Commit& commit) {
  if (!commit.state) return {folder / commit.master.path};
  return {folder / commit.master.path, folder / commit.state->file.path};
}

// What the newest commit needs besides its checkpoint.
std::set<Path> PinnedFiles(const Path& folder, const Commit& commit) {
  std::set<Path> files;
  if (commit.best) files.insert(folder / commit.best->master.path);
  for (const Rollback& rollback : commit.rollbacks) {
    for (const StoredFile& file : rollback.kept) files.insert(folder / file.path);
  }
  if (!commit.chain) return files;
  for (const StoredFile& file : commit.chain->Files()) files.insert(folder / file.path);
  return files;
}

// Whether this is a model of a commit that was never written. A round that the job has ever
// reached keeps its models even without a record, since that may have been lost and not unwritten.
bool IsOrphan(const Path& file, const Commit& head) {
  uint32_t highest = head.record.round;
  for (const Rollback& rollback : head.rollbacks) highest = std::max(highest, rollback.from_round);
  const std::optional<uint32_t> round = RoundOfFile(file);
  if (!round || file.extension() == ".json") return false;
  // A crash during the first start leaves a first model that is another job's.
  const bool is_of_no_job =
      round == 0 && !head.job.path.starts_with(file.parent_path().filename().string() + "/");
  return (round > highest || is_of_no_job) && !Exists(Path(file).replace_extension("json"));
}

}  // namespace

void Pruner::AddEarlier(const Commit& commit) {
  if (checkpoints_.empty()) pinned_ = PinnedFiles(folder_, commit);
  checkpoints_.push_front(CheckpointFiles(folder_, commit));
}

void Pruner::AddNewest(const Commit& commit) {
  outdated_.merge(std::exchange(pinned_, PinnedFiles(folder_, commit)));
  if (!commit.record.evaluation) checkpoints_.push_back(CheckpointFiles(folder_, commit));
}

void Pruner::Prune() {
  for (; keep_ > 0 && checkpoints_.size() > keep_; checkpoints_.pop_front())
    outdated_.merge(checkpoints_.front());
  for (const Path& file : std::exchange(outdated_, {})) {
    const auto has_it = [&](const std::set<Path>& files) { return files.contains(file); };
    if (RoundOfFile(file) != 0 && !has_it(pinned_) && std::ranges::none_of(checkpoints_, has_it))
      Discard(file);
  }
}

void EraseSecret(const Path& path) {
  if (!Exists(path)) return;
  if (const Result<File> file = File::OpenOrCreate(path); file.ok()) {
    const Result<uint64_t> size = file->Size();
    if (size.ok() && file->WriteAt(0, std::vector<std::byte>(*size)).ok())
      std::ignore = file->Sync();
  }
  Discard(path);
}

void DiscardSpool(const Path& spool) {
  EraseSecret(spool / kNoiseSeedFile);
  Discard(spool);
}

// Files only ever move to a later epoch, so going from the oldest up finds each, whoever else is
// moving them. A leader writes its copy of the pointer once it has adopted all before it.
Status AdoptSpools(const std::vector<Path>& earlier_epochs, const Path& epoch, const Commit& head) {
  auto first = earlier_epochs.begin();
  for (auto other = first; other != earlier_epochs.end(); ++other) {
    ASSIGN_OR_RETURN(const bool has_led, IsPresent(*other / kPointerFile));
    if (has_led) first = other;
  }
  std::vector<uint64_t> versions = {head.version, SideVersion(head.version)};
  if (const uint64_t evaluation = EvaluationVersion(head.version); !head.record.evaluation)
    versions.insert(versions.end(), {evaluation, SideVersion(evaluation)});
  for (const uint64_t version : versions) {
    const Path spool = epoch / SpoolName(version);
    for (const Path& earlier : std::span(first, earlier_epochs.end())) {
      ASSIGN_OR_RETURN(const std::vector<Path> files, ListDirectory(earlier / SpoolName(version)));
      for (const Path& file : files) {
        RETURN_IF_ERROR(MakeDirectories(spool));
        std::error_code error;
        rename(file, spool / file.filename(), error);
        if (error && Exists(file))
          return IoError("cannot move {}: {}", file.string(), error.message());
      }
    }
    DiscardDrafts(spool);
    if (Exists(spool)) RETURN_IF_ERROR(SyncDirectory(spool));
  }
  return {};
}

void DropLeftovers(const Path& folder, const std::vector<Path>& earlier_epochs,
                   const Commit& head) {
  const std::set<Path> chain = PinnedFiles(folder, head);
  DiscardDrafts(folder);  // And nothing else, since it may hold users' files too.
  for (const Path& epoch : earlier_epochs) {
    DiscardDrafts(epoch);
    for (const Path& entry : EntriesOf(epoch)) {
      const std::string name = entry.filename().string();
      const bool is_old_patch =
          (name.ends_with(kPatchExtension) || name.ends_with(kReferenceExtension)) &&
          !chain.contains(entry);
      if (name.starts_with(kSpoolPrefix)) DiscardSpool(entry);
      if (name.ends_with(kNoiseStateExtension) &&
          !(head.noise_state && entry == folder / head.noise_state->path))
        EraseSecret(entry);
      if (is_old_patch || IsOrphan(entry, head)) Discard(entry);
    }
    if (const auto rest = ListDirectory(epoch); rest.ok() && rest->empty()) Discard(epoch);
  }
}

}  // namespace fedpress
