// Writing the state folder. Each run of the server adds files under an epoch folder of its own,
// and a commit becomes current when the pointer file is swapped.

#ifndef FEDPRESS_SERVER_STORAGE_STORE_H_
#define FEDPRESS_SERVER_STORAGE_STORE_H_

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/model_file.h"
#include "core/mutex.h"
#include "server/storage/housekeeping.h"
#include "server/storage/layout.h"
#include "server/storage/lease.h"
#include "server/storage/records.h"
#include "server/storage/snapshot.h"
#include "server/storage/spool.h"
#include "server/storage/unfinished_uploads.h"

namespace fedpress {

// Disk space for one commit, taken before the round's tasks go out so that a full spool cannot
// block the commit that would free it.
struct Reservation {
  uint64_t version;
  ModelWriter master;
  std::optional<ModelWriter> state;  // The strategy's.
  std::optional<File> room_for_records;
  std::optional<ModelWriter> noise_state;
};

// A commit whose master is on disk, and that is not current yet.
struct PreparedCommit {
  Commit commit;
  MappedModel master;
  MappedModel state;
  std::optional<File> room_for_records;
};

// What a new job begins with.
struct JobStart {
  const ModelView& model;
  const std::vector<TensorSlot>& tensors;
  std::map<std::string, std::string> privacy_settings;
  std::function<Result<std::optional<PrivacySpent>>()> open_account;
};

// The methods marked so are thread-safe. The others belong to the thread that runs the job.
class Store {
 public:
  // Locks the folder, and resumes the job in it or starts one. Refuses a model or
  // roles other than those that the job started with. With a lease, which must outlive the store,
  // other servers may share the folder.
  static Result<std::unique_ptr<Store>> Open(const Path& folder, const JobStart& start,
                                             size_t keep_checkpoints, Lease* lease = nullptr);

  // Opens a relay's folder. `root` is the root's job, in files that the relay has copied. Follow
  // moves on to a later commit of the root.
  static Result<std::unique_ptr<Store>> OpenMirror(const Path& folder, Snapshot root);
  Status Follow(const Snapshot& root);

  // Gives the head's privacy account, with what a rollback would leave without a record.
  using Charge = std::function<Result<PrivacySpent>(const Snapshot&, bool was_unmasking)>;

  // Rolls back a job that no server is running, even if its pointer, newest record or newest model
  // is damaged. If only the pointer is, `round` may be the newest: that repairs it, and gives a
  // rollback numbered 0.
  static Result<Rollback> RollBackAtRest(const Path& folder, uint32_t round, const Charge& charge);

  // Problems that were found on opening, and do not stop the job.
  const std::vector<std::string>& warnings() const { return warnings_; }

  // Fails if a stored model's file has changed. Call it after reading the model and before using
  // the result. A failure is kept in damage(), and the job must then stop. All are thread-safe.
  Status CheckUnchanged(const Checksums& model) const;
  Status damage() const;
  void NoteDamage(const Status& damage) const;

  // Thread-safe.
  const JobRecord& job() const { return snapshot_.job; }
  const std::string& token_key() const { return token_key_; }
  const MappedModel& fixed() const { return fixed_; }
  const Path& epoch_folder() const { return epoch_folder_; }

  // Where this run spools the updates to a version. Thread-safe.
  Path SpoolFolder(uint64_t version) const;

  // The id of the client's update to its task on `version`, if that round or one of the
  // `max_staleness` after it has one. Thread-safe.
  Result<std::optional<uint64_t>> FindUpdate(uint64_t version, const std::string& client,
                                             uint32_t max_staleness) const;

  // Thread-safe.
  Result<bool> IsPaused() const { return IsPresent(folder_ / kPausedFile); }
  Status SetPaused(bool paused) const;
  Result<bool> IsStopped() const { return IsPresent(folder_ / kStoppedFile); }

  // See Lease. Without a lease, both always succeed. Thread-safe.
  Status Confirm() const { return lease_ != nullptr ? lease_->Confirm() : Status(); }
  bool SeemsHeld() const { return lease_ == nullptr || lease_->SeemsHeld(); }

  // The head's, for any thread. The files may be pruned as soon as there is another head.
  Checkpoints checkpoints() const;

  const Snapshot& snapshot() const { return snapshot_; }
  const Commit& head() const { return snapshot_.head; }
  // Replaces the head's privacy account in memory. The next commit carries it on.
  void Restate(std::optional<PrivacySpent> account) { snapshot_.head.privacy = std::move(account); }
  const MappedModel& master() const { return master_; }

  // For the round after the head; see Snapshot::ReadSteering.
  Steering steering() const {
    return steering_.version == head().version ? steering_
                                               : Steering{.config = head().config_changes};
  }
  Status SetSteering(Steering steering);

  const MappedModel& state() const { return state_; }  // The strategy's; empty if there is none.

  // The updates in a version's spool. Thread-safe.
  Result<std::vector<Path>> SpooledFiles(uint64_t version) const;

  Result<std::vector<SpooledUpdate>> OpenSpool(uint64_t version) const;  // In order of name.
  void DropSpool(uint64_t version) const;

  // Thread-safe.
  SpareFiles& spare_files() { return spare_files_; }
  UnfinishedUploads& unfinished_uploads() { return unfinished_uploads_; }

  // The bytes that Reserve keeps free for the commit record, beside the model files.
  static constexpr uint64_t RoomForRecord(size_t clients) { return (1 << 20) + clients * 2048; }
  Result<Reservation> Reserve(size_t clients, std::map<std::string, TensorType> state_types,
                              std::map<std::string, TensorType> noise_types) const;
  Result<ModelWriter> CreateStateFile(uint64_t version,
                                      std::map<std::string, TensorType> types) const;

  // Fails unless a file of this size can be written and synced now.
  Status TryDisk(uint64_t bytes) const;

  // Builds the round's commit from the reserved files, which the caller has filled in. If the
  // record has a failure, the commit keeps the head's files instead.
  Result<PreparedCommit> Prepare(Reservation reservation, RoundRecord record,
                                 const std::string& strategy) const;

  // A copy of the head with its evaluation added, which is to replace the head.
  PreparedCommit PrepareEvaluated(Evaluation evaluation, std::optional<BestModel> best) const;

  // To add a file to a prepared commit, write a draft at PathFor and then Publish it.
  Path PathFor(const Commit& commit, std::string_view extension) const;
  Result<StoredFile> Publish(DraftFile& draft) const;

  // Swaps the pointer, and then drops the spool and the files that are no longer needed. After a
  // failure the pointer may be either, so the only way on is to call this again.
  Status MakeCurrent(PreparedCommit& prepared);

  // Makes an earlier round the newest, under a new version, and drops the open round's spool. What
  // it replaces is never pruned. After a failure the head is as it was, but the pointer may not be.
  Result<Rollback> RollBack(uint32_t round, const Charge& charge);

  // Makes the pointer name the head for certain, if a swap has failed. Until then a restart might
  // not find the open round, so nothing may be acknowledged for it.
  Status SettlePointer();

  // Writes the live status file. Failures are ignored, since nothing depends on it.
  void Announce(const LiveStatus& status) const;

 private:
  Store(Path folder, File lock, size_t keep_checkpoints, Lease* lease)
      : folder_(std::move(folder)),
        lock_(std::move(lock)),
        lease_(lease),
        pruner_(folder_, keep_checkpoints) {}

  static Result<std::unique_ptr<Store>> Lock(const Path& folder, size_t keep_checkpoints,
                                             Lease* lease = nullptr);
  Result<bool> ReadHead();
  Status WritePointer(const StoredFile& commit);
  Status TakeOver();
  Status ReadModels(const Commit& commit, MappedModel& master, MappedModel& state) const;
  Status ReadHistory();
  Result<bool> IsUnmasking() const;
  Status SwapPointer(const Commit& commit);

  void ShareCheckpoints();

  Status BeginEpoch();
  Status StartJob(const JobStart& start);
  Status ResumeJob(const JobStart& start);

  void Index(const StoredFile& file, const Commit& commit);

  Result<ModelWriter> CreateModelFile(const std::string& name, bool uploaded_tensors) const;
  Status PublishModels(Reservation& reservation, const std::string& strategy,
                       PreparedCommit& prepared) const;
  Result<StoredFile> Publish(const std::string& name, std::string_view text,
                             Access access = Access::kShared) const;

  const Path folder_;
  File lock_;
  Lease* const lease_;
  Pruner pruner_;
  SpareFiles spare_files_;
  UnfinishedUploads unfinished_uploads_;
  uint64_t sequence_ = 0;
  std::optional<StoredFile> in_doubt_;  // The commit that a failed swap may have made current.
  std::vector<std::string> warnings_;
  Path epoch_folder_;
  std::vector<Path> earlier_epochs_;
  Snapshot snapshot_;
  std::string token_key_;
  MappedModel fixed_;
  MappedModel master_;
  MappedModel state_;
  Steering steering_;

  mutable Mutex damage_mutex_;
  mutable Status damage_ FEDPRESS_GUARDED_BY(damage_mutex_);

  mutable Mutex checkpoints_mutex_;
  Checkpoints checkpoints_ FEDPRESS_GUARDED_BY(checkpoints_mutex_);

  mutable Mutex history_mutex_;
  std::map<uint64_t, StoredFile> commit_by_task_version_ FEDPRESS_GUARDED_BY(history_mutex_);
  mutable std::pair<std::string, std::shared_ptr<const Commit>> last_read_
      FEDPRESS_GUARDED_BY(history_mutex_);  // By its hash.
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_STORAGE_STORE_H_
