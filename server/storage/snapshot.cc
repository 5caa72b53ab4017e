#include "server/storage/snapshot.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include <fmt/format.h>

#include "core/crypto.h"
#include "core/errors.h"
#include "core/hash.h"
#include "core/text.h"
#include "server/storage/layout.h"
#include "server/storage/record_search.h"

namespace fedpress {
namespace {

Status CheckHash(const Path& path, const std::string& found, const StoredFile& expected) {
  if (found == expected.sha256) return {};
  return DataLoss("{} is damaged: expected SHA-256 {}, got {}", path.string(), expected.sha256,
                  found);
}

template <typename Record>
Result<Record> ReadRecord(const Path& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path, kMaxRecordBytes));
  return Within(FromJson<Record>(text), "{}", path.string());
}

Status NoJobIn(const Path& folder) {
  return NotFound(
      "{} holds no job yet; `fedpress serve` starts it. For a submitted job, give the server's job "
      "file or an admin's credentials, with --job",
      folder.string());
}

Result<std::optional<Snapshot>> ReadCurrent(const Path& folder) {
  ASSIGN_OR_RETURN(std::optional<Pointer> pointer, ReadPointer(folder));
  if (!pointer) {
    const Status is_new = CheckHoldsNoProgress(folder);
    if (is_new.ok()) return std::nullopt;
    ASSIGN_OR_RETURN(pointer, ReadPointer(folder));  // A server may have started the job meanwhile.
    if (!pointer) return is_new;
  }
  ASSIGN_OR_RETURN(Snapshot snapshot, Snapshot::At(folder, pointer->commit));
  ASSIGN_OR_RETURN(const std::optional<LiveStatus> server, ReadLiveStatus(folder));
  // A running server has made this check itself, and may have committed again since.
  if (!server) RETURN_IF_ERROR(snapshot.CheckIsNewest());
  return snapshot;
}

// The job as of its newest intact record, given that reading the current one failed with `damage`.
Result<Snapshot> SalvageAfter(const Status& damage, const Path& folder) {
  if (!IsLoss(damage)) return damage;
  const Result<std::optional<Pointer>> pointer = ReadPointer(folder);
  const std::string newest = pointer.ok() && *pointer ? (*pointer)->commit.path : "";
  ASSIGN_OR_RETURN(const std::optional<StoredCommit> intact, FindNewestCommit(folder, newest));
  if (!intact) return damage;
  ASSIGN_OR_RETURN(Snapshot snapshot, Snapshot::At(folder, intact->file));
  ASSIGN_OR_RETURN(const uint32_t highest_lost, FindHighestLostRound(folder, snapshot.head));
  const uint32_t round = snapshot.head.record.round;
  const bool names_a_lost_record = !newest.empty() && !snapshot.ReadCommit((*pointer)->commit).ok();
  const uint32_t last_round =
      names_a_lost_record ? RoundOfFile(newest).value_or(round) : std::max(round, highest_lost);
  snapshot.damage = damage;
  snapshot.round_to_resume = std::min(round, last_round);  // The lost record may be a rollback's.
  snapshot.lost_rounds = last_round - snapshot.round_to_resume;
  return snapshot;
}

}  // namespace

Result<MappedModel> MapStoredModel(const Path& path) {
  ASSIGN_OR_RETURN(MappedModel model, MapModel(path));
  model.checksums.Take(path, model.mappings.at(0));
  return model;
}

Result<std::vector<Path>> EpochFolders(const Path& folder) {
  ASSIGN_OR_RETURN(std::vector<Path> entries, ListDirectory(folder));
  std::erase_if(entries, [](const Path& entry) {
    return !entry.filename().string().starts_with(kEpochPrefix);
  });
  std::ranges::stable_sort(entries, {}, [](const Path& entry) { return entry.native().size(); });
  return entries;
}

Result<std::optional<Pointer>> ReadPointer(const Path& folder) {
  ASSIGN_OR_RETURN(const std::vector<Path> epochs, EpochFolders(folder));
  std::vector<Path> places = {folder};
  for (const Path& epoch : std::views::reverse(epochs)) {
    ASSIGN_OR_RETURN(const bool has_copy, IsPresent(epoch / kPointerFile));
    if (!has_copy) continue;
    places.push_back(epoch);
    break;
  }
  std::optional<Pointer> newest;
  for (const Path& place : places) {
    const Result<Pointer> pointer = ReadRecord<Pointer>(place / kPointerFile);
    if (pointer.status().code() == StatusCode::kNotFound) continue;
    RETURN_IF_ERROR(pointer.status());
    if (pointer->format != kStateFormat) {
      return FailedPrecondition("{} has state format {}, and this fedpress knows only format {}",
                                folder.string(), pointer->format, kStateFormat);
    }
    if (!newest || pointer->sequence > newest->sequence) newest = *pointer;
  }
  return newest;
}

Result<uint64_t> DropDamagedPointers(const Path& folder) {
  ASSIGN_OR_RETURN(std::vector<Path> places, EpochFolders(folder));
  places.push_back(folder);
  uint64_t sequence = 0;
  for (const Path& place : places) {
    const Result<Pointer> pointer = ReadRecord<Pointer>(place / kPointerFile);
    if (pointer.ok()) {
      sequence = std::max(sequence, pointer->sequence);
    } else if (IsLoss(pointer.status())) {
      Discard(place / kPointerFile);
    } else {
      return pointer.status();
    }
  }
  return sequence;
}

Status CheckHoldsNoProgress(const Path& folder) {
  ASSIGN_OR_RETURN(const std::vector<Path> epochs, EpochFolders(folder));
  for (const Path& epoch : epochs) {
    ASSIGN_OR_RETURN(const std::vector<Path> entries, ListDirectory(epoch));
    for (const Path& entry : entries) {
      if (RoundOfFile(entry) > 0 || entry.filename().string().starts_with(kSpoolPrefix)) {
        return DataLoss("{} is damaged: {} is missing, though it holds results such as {}",
                        folder.string(), kPointerFile, entry.string());
      }
    }
  }
  return {};
}

Status WithAdvice(const Status& failure, const Path& folder) {
  if (!IsLoss(failure)) return failure;
  const Result<Snapshot> intact = SalvageAfter(failure, folder);
  if (!intact.ok()) return failure;
  return DataLoss(
      "{}. With the server down, `fedpress rollback --round {}` goes on from the newest round that "
      "is intact",
      failure.message(), intact->round_to_resume);
}

Result<std::optional<Snapshot>> Snapshot::Read(const Path& folder) {
  Result<std::optional<Snapshot>> current = ReadCurrent(folder);
  return current.ok() ? std::move(current) : WithAdvice(current.status(), folder);
}

Status Snapshot::CheckIsNewest() const {
  ASSIGN_OR_RETURN(const std::optional<StoredCommit> found, FindNewestCommit(folder, ""));
  if (!found || found->commit.version == head.version) return {};
  const Commit& newest = found->commit;
  const size_t rollbacks = head.rollbacks.size();
  // A rollback that failed has left its record, and the head may have been evaluated since.
  const std::string head_name = RoundFileName(head.record.round, head.version, "");
  const bool is_next =
      newest.rollbacks.size() == rollbacks + 1
          ? newest.rollbacks.back().version == newest.version &&
                Path(newest.rollbacks.back().replaced.path)
                    .filename()
                    .native()
                    .starts_with(head_name)
          : newest.record.base_version == head.version && !newest.record.evaluation;
  ASSIGN_OR_RETURN(const bool was_current, HasSpool(folder, newest.version));
  if (is_next && !was_current) return {};

  Result<Snapshot> later = Snapshot{.folder = folder, .head = newest};
  if (newest.rollbacks.size() > rollbacks) later = later->BeforeRollback(rollbacks + 1);
  if (!later.ok()) return IsLoss(later.status()) ? Status() : later.status();
  bool descends = false;
  RETURN_IF_ERROR(later->WalkHistory([&](const StoredFile& /*file*/, const Commit& commit) {
    descends = commit.version == head.version;
    return commit.record.round > head.record.round;
  }));
  if (!descends) return {};
  return DataLoss("{} is damaged: {} names round {}, and the job has since committed {}",
                  folder.string(), kPointerFile, head.record.round, found->file.path);
}

Result<Snapshot> Snapshot::Salvage(const Path& folder) {
  Result<std::optional<Snapshot>> current = ReadCurrent(folder);
  if (current.ok()) return *current ? Result<Snapshot>(**std::move(current)) : NoJobIn(folder);
  return SalvageAfter(current.status(), folder);
}

Result<Snapshot> Snapshot::At(const Path& folder, const StoredFile& commit) {
  Snapshot snapshot{.folder = folder, .head_file = commit};
  ASSIGN_OR_RETURN(snapshot.head, snapshot.ReadCommit(snapshot.head_file));
  ASSIGN_OR_RETURN(const std::string job, snapshot.ReadText(snapshot.head.job));
  ASSIGN_OR_RETURN(snapshot.job, Within(FromJson<JobRecord>(job), "{}", snapshot.head.job.path));
  return snapshot;
}

Result<Snapshot> Snapshot::ReadStarted(const Path& folder) {
  ASSIGN_OR_RETURN(std::optional<Snapshot> snapshot, Read(folder));
  if (snapshot) return *std::move(snapshot);
  return NoJobIn(folder);
}

Result<std::optional<Snapshot>> Snapshot::ReadCommitsOnly(const Path& folder) {
  const Result<std::optional<Pointer>> pointer = ReadPointer(folder);
  if (!pointer.ok() || !*pointer) return Read(folder);
  Snapshot snapshot{.folder = folder, .head_file = (*pointer)->commit};
  Result<Commit> head = snapshot.ReadCommit(snapshot.head_file);
  if (!head.ok()) return Read(folder);  // It says how to recover.
  snapshot.head = *std::move(head);
  return snapshot;
}

Result<std::string> Snapshot::ReadText(const StoredFile& file) const {
  ASSIGN_OR_RETURN(std::string text, ReadFile(folder / file.path, kMaxRecordBytes));
  RETURN_IF_ERROR(CheckHash(folder / file.path, Sha256(text), file));
  return text;
}

Result<Commit> Snapshot::ReadCommit(const StoredFile& file) const {
  ASSIGN_OR_RETURN(const std::string text, ReadText(file));
  return Within(FromJson<Commit>(text), "{}", file.path);
}

Status Snapshot::Verify(const StoredFile& file) const {
  ASSIGN_OR_RETURN(const File opened, File::Open(folder / file.path));
  ASSIGN_OR_RETURN(const std::string hash, Sha256(opened));
  return CheckHash(opened.path(), hash, file);
}

Result<MappedModel> Snapshot::ReadModel(const StoredFile& file) const {
  RETURN_IF_ERROR(Verify(file));
  return MapStoredModel(folder / file.path);
}

Status Snapshot::WalkHistory(const std::function<bool(const StoredFile&, const Commit&)>& visit,
                             const std::function<void(const Status&)>& on_damage) const {
  std::optional<StoredCommit> at = StoredCommit{head_file, head};
  while (at && visit(at->file, at->commit) && at->commit.parent) {
    Result<Commit> parent = ReadCommit(*at->commit.parent);
    if (parent.ok()) {
      at = StoredCommit{*at->commit.parent, *std::move(parent)};
      continue;
    }
    if (!IsLoss(parent.status())) return parent.status();
    if (on_damage) on_damage(parent.status());
    ASSIGN_OR_RETURN(at, FindNewestAncestor(folder, at->commit));
  }
  return {};
}

// Each rollback ends one stretch of rounds, and begins the next.
Result<uint32_t> Snapshot::WalkEveryRound(
    const std::function<void(uint32_t place, const RoundRecord&)>& visit) const {
  uint32_t lost = 0;
  uint32_t run = 0;   // Before the stretch.
  uint32_t base = 0;  // The round that the stretch has gone on from.
  const auto walk = [&](const Snapshot& history, uint32_t last) {
    lost += last - base;
    return history.WalkHistory([&](const StoredFile& /*file*/, const Commit& commit) {
      if (commit.record.round <= base) return false;
      visit(run + commit.record.round - base, commit.record);
      --lost;
      return true;
    });
  };
  for (const Rollback& rollback : head.rollbacks) {
    const Result<Snapshot> replaced = BeforeRollback(rollback.number);
    if (!replaced.ok() && !IsLoss(replaced.status())) return replaced.status();
    RETURN_IF_ERROR(walk(replaced.ok() ? *replaced : Snapshot(), rollback.from_round));
    run += rollback.from_round - std::exchange(base, rollback.to_round);
  }
  RETURN_IF_ERROR(walk(*this, head.record.round));
  return lost;
}

Result<Steering> Snapshot::ReadSteering() const {
  Result<Steering> stored = ReadRecord<Steering>(folder / kSteeringFile);
  if (stored.ok() ? stored->version == head.version : !IsLoss(stored.status())) return stored;
  return Steering{.config = head.config_changes};
}

Result<Commit> Snapshot::FindRound(uint32_t round) const {
  if (round > head.record.round + lost_rounds) {
    return NotFound("there is no round {}: the job has committed {}", round,
                    head.record.round + lost_rounds);
  }
  std::optional<Commit> found;
  Status loss = damage;
  RETURN_IF_ERROR(WalkHistory(
      [&](const StoredFile& /*file*/, const Commit& commit) {
        if (commit.record.round == round) found = commit;
        return commit.record.round > round;
      },
      [&](const Status& why) { loss = why; }));
  if (found) return *std::move(found);
  return DataLoss("the record of round {} is lost: {}", round, loss.message());
}

Result<Commit> Snapshot::FindKeptRound(uint32_t round) const {
  ASSIGN_OR_RETURN(Commit commit, FindRound(round));
  if (round > 0 && round < head.record.round && !Exists(folder / commit.master.path)) {
    return NotFound("the model of round {} is no longer kept; see server.keep_checkpoints", round);
  }
  return commit;
}

Result<Snapshot> Snapshot::BeforeRollback(size_t number) const {
  if (number == 0 || number > head.rollbacks.size())
    return NotFound("there is no rollback {}: the job has had {}", number, head.rollbacks.size());
  Snapshot earlier{.folder = folder, .job = job, .head_file = head.rollbacks[number - 1].replaced};
  Result<Commit> commit = ReadCommit(earlier.head_file);
  if (commit.ok()) {
    earlier.head = *std::move(commit);
    return earlier;
  }
  earlier.damage = commit.status();
  if (!IsLoss(earlier.damage)) return earlier.damage;
  // The search needs a child, so make up the commit that would have come next without the rollback.
  const uint32_t last_round = head.rollbacks[number - 1].from_round;
  Commit next{.record = {.round = last_round + 1},
              .parent = earlier.head_file,
              .rollbacks = head.rollbacks};
  next.rollbacks.resize(number - 1);
  ASSIGN_OR_RETURN(std::optional<StoredCommit> intact, FindNewestAncestor(folder, next));
  if (!intact) return earlier.damage;
  earlier.head = std::move(intact->commit);
  earlier.head_file = std::move(intact->file);
  earlier.round_to_resume = earlier.head.record.round;
  earlier.lost_rounds = last_round - earlier.head.record.round;
  return earlier;
}

Result<Commit> Snapshot::FindRollbackTarget(uint32_t round) const {
  if (round == head.record.round && damage.ok())
    return FailedPrecondition("round {} is the newest already", round);
  Result<Commit> commit = FindKeptRound(round);
  Status whole = commit.ok() ? Verify(commit->master) : commit.status();
  if (whole.ok() && commit->state) whole = Verify(commit->state->file);
  return whole.ok() ? commit : FailedPrecondition("{}", whole.message());
}

Status SetMarker(const Path& file, bool is_set) {
  if (is_set) return WriteFile(file, "");
  Discard(file);
  if (Exists(file)) return IoError("cannot remove {}", file.string());
  return SyncDirectory(file.parent_path());
}

Result<std::optional<LiveStatus>> ReadLiveStatus(const Path& folder) {
  if (!Exists(folder / kLockFile)) return std::nullopt;
  ASSIGN_OR_RETURN(const File lock, File::Open(folder / kLockFile));
  ASSIGN_OR_RETURN(const bool running, lock.IsLockedByAnother());
  if (!running) return std::nullopt;
  Result<LiveStatus> status = ReadRecord<LiveStatus>(folder / kLiveStatusFile);
  if (!status.ok()) status = ReadRecord<LiveStatus>(folder / kLiveStatusFile);  // It was mid-write.
  return status.ok() ? *std::move(status) : LiveStatus{.waiting_for = "the server to start"};
}

}  // namespace fedpress
