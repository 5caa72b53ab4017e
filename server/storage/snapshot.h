// Reading the state folder. Its files never change, so this is safe beside a running server.

#ifndef FEDPRESS_SERVER_STORAGE_SNAPSHOT_H_
#define FEDPRESS_SERVER_STORAGE_SNAPSHOT_H_

#include <functional>
#include <optional>
#include <string>

#include "core/model_file.h"
#include "server/storage/records.h"

namespace fedpress {

inline constexpr const char* kPointerFile = "CURRENT";
inline constexpr const char* kLockFile = "LOCK";
inline constexpr const char* kPausedFile = "PAUSED";
inline constexpr const char* kStoppedFile = "STOPPED";
inline constexpr const char* kFewestInSumFile = "FEWEST_IN_SUM";
inline constexpr const char* kDrawsAheadFile = "DRAWS_AHEAD";
inline constexpr const char* kSteeringFile = "steering.json";
inline constexpr const char* kLiveStatusFile = "live.json";
inline constexpr size_t kMaxRecordBytes = 1'000'000'000;

// The job as of one commit. Whatever is read is checked against its hash first.
struct Snapshot {
  // Reads the current commit, or gives nothing if no job has been started in the folder. A failure
  // says how to recover, if that is possible.
  static Result<std::optional<Snapshot>> Read(const Path& folder);
  static Result<Snapshot> ReadStarted(const Path& folder);  // Fails if there is no job.
  static Result<Snapshot> At(const Path& folder, const StoredFile& commit);

  // Like ReadStarted; but if the pointer or the newest record is lost, the job as of the newest
  // record that is intact, with `damage` set.
  static Result<Snapshot> Salvage(const Path& folder);

  // Like Read, but it may leave `job` empty. That record grows with the number of tensors, which is
  // too much to parse for each poll of a running server.
  static Result<std::optional<Snapshot>> ReadCommitsOnly(const Path& folder);

  // Fails if the job has gone on past `head`. An outdated pointer (from a backup, or a former
  // leader's copy) would otherwise silently undo rounds and lower the privacy account. One further
  // commit that never became current is allowed, since a crash can leave that.
  Status CheckIsNewest() const;

  Status Verify(const StoredFile& file) const;
  Result<std::string> ReadText(const StoredFile& file) const;
  Result<Commit> ReadCommit(const StoredFile& file) const;
  Result<MappedModel> ReadModel(const StoredFile& file) const;

  // From the newest commit back to round 0, until `visit` returns false. It leaves out rounds whose
  // records are damaged or missing, and tells `on_damage` of the first file of each gap.
  Status WalkHistory(const std::function<bool(const StoredFile&, const Commit&)>& visit,
                     const std::function<void(const Status&)>& on_damage = {}) const;

  // Visits each round that the job has ever run once, also those that rollbacks have replaced, with
  // its place from 1 in the order in which they ran. Returns how many have lost their records.
  Result<uint32_t> WalkEveryRound(
      const std::function<void(uint32_t place, const RoundRecord&)>& visit) const;

  // What holds for the round after the head. A file that is damaged, or is about another commit,
  // counts as none, so that the hook is asked again.
  Result<Steering> ReadSteering() const;

  // The commit that ended `round`.
  Result<Commit> FindRound(uint32_t round) const;

  // The same, but fails if its model has been pruned.
  Result<Commit> FindKeptRound(uint32_t round) const;

  // The job as it was before its rollback `number`, from 1.
  Result<Snapshot> BeforeRollback(size_t number) const;

  // Fails unless the job can return to `round`.
  Result<Commit> FindRollbackTarget(uint32_t round) const;

  // Fails, saying what differs, unless the job began with this model and these roles.
  Status CheckSameModel(const ModelView& model, const std::vector<TensorSlot>& tensors) const;

  // Writes the model after `round`, in its own dtypes and with its metadata; or only the
  // tensors that clients send back. `notes` are added to the metadata.
  Status Export(uint32_t round, const Path& output, bool only_trained = false,
                const Metadata& notes = {}) const;

  Path folder;
  JobRecord job;
  Commit head;
  StoredFile head_file;
  Status damage;                 // If not ok, `head` may be older than the current commit.
  uint32_t round_to_resume = 0;  // With damage: the newest intact round not rolled back.
  uint32_t lost_rounds = 0;      // With damage: the number of rounds committed after that.
};

// Creates or removes an empty file, such as kPausedFile, durably.
Status SetMarker(const Path& file, bool is_set);

// Nothing, unless a server is running on the folder.
Result<std::optional<LiveStatus>> ReadLiveStatus(const Path& folder);

// Maps a file whose hash was just taken or checked, with checksums that reveal a later change.
Result<MappedModel> MapStoredModel(const Path& path);

// Whether a stored file is damaged or gone, as opposed to a failure that may be temporary.
inline bool IsLoss(const Status& status) {
  return status.code() == StatusCode::kDataLoss || status.code() == StatusCode::kNotFound;
}

// Oldest first.
Result<std::vector<Path>> EpochFolders(const Path& folder);

// The newest pointer on disk. A single server keeps it at the top of the folder. In a cluster, each
// leader keeps a copy of etcd's pointer in its own epoch, so a deposed leader overwrites nothing.
Result<std::optional<Pointer>> ReadPointer(const Path& folder);

// Deletes the pointers that are damaged, and returns the highest sequence of the others.
Result<uint64_t> DropDamagedPointers(const Path& folder);

// Checks that a folder without a pointer is new: it has no spool, and no round after round 0.
Status CheckHoldsNoProgress(const Path& folder);

// A warning for what WalkHistory has found.
inline std::string DescribeGap(const Status& damage) {
  return "the history has a gap, and the job can go on without it: " + damage.message();
}

// Given a failure to read the newest commit, adds the rollback command that would recover the job.
Status WithAdvice(const Status& failure, const Path& folder);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_STORAGE_SNAPSHOT_H_
