// Opening a Store: it locks the folder, begins an epoch, and starts or resumes the job.

#include <algorithm>
#include <chrono>

#include "core/crypto.h"
#include "core/errors.h"
#include "core/hash.h"
#include "core/text.h"
#include "server/storage/store.h"

namespace fedpress {

// Servers with a lease share the lock, which keeps out a server without one. They go on even if the
// file system has no locks.
Result<std::unique_ptr<Store>> Store::Lock(const Path& folder, size_t keep_checkpoints,
                                           Lease* lease) {
  RETURN_IF_ERROR(MakeDirectories(folder));
  ASSIGN_OR_RETURN(File lock, File::OpenOrCreate(folder / kLockFile));
  const Result<bool> locked = lock.TryLock(/*shares=*/lease != nullptr);
  if (lease == nullptr) RETURN_IF_ERROR(locked.status());
  if (locked.ok() && !*locked)
    return FailedPrecondition("another server is using {}", folder.string());
  Discard(folder / kLiveStatusFile);
  return std::unique_ptr<Store>(new Store(folder, std::move(lock), keep_checkpoints, lease));
}

// Reads the commit that the newest pointer names, and returns false if there is no job yet. The
// folder's pointer is newer than etcd's if etcd has lost data, or a single server has run since.
Result<bool> Store::ReadHead() {
  ASSIGN_OR_RETURN(std::optional<Pointer> newest, ReadPointer(folder_));
  ASSIGN_OR_RETURN(const std::optional<std::string> text,
                   lease_ != nullptr ? lease_->ReadPointer() : std::optional<std::string>());
  if (text) {
    ASSIGN_OR_RETURN(const Pointer shared, Within(FromJson<Pointer>(*text), "the pointer in etcd"));
    ASSIGN_OR_RETURN(const bool is_here, IsPresent(folder_ / shared.commit.path));
    if (!is_here || shared.format != kStateFormat) {
      return FailedPrecondition(
          "etcd's key {1} names a commit that {0} lacks. All of a job's servers need the same "
          "folder, and each job a cluster.name of its own. If the folder was deleted or restored "
          "on purpose, stop all the job's servers and run `etcdctl del {1}`",
          folder_.string(), lease_->pointer_key());
    }
    if (!newest || shared.sequence > newest->sequence) newest = shared;
  }
  snapshot_.folder = folder_;
  if (!newest) return false;
  sequence_ = newest->sequence;
  ASSIGN_OR_RETURN(snapshot_, Snapshot::At(folder_, newest->commit));
  RETURN_IF_ERROR(snapshot_.CheckIsNewest());
  return true;
}

Result<Rollback> Store::RollBackAtRest(const Path& folder, uint32_t round, const Charge& charge) {
  // Before the lock, which would look like a running server's.
  ASSIGN_OR_RETURN(Snapshot salvaged, Snapshot::Salvage(folder));
  ASSIGN_OR_RETURN(const std::unique_ptr<Store> store, Lock(folder, /*keep_checkpoints=*/0));
  if (salvaged.damage.ok()) {
    ASSIGN_OR_RETURN(salvaged, Snapshot::ReadStarted(folder));  // A server may have run meanwhile.
  }
  Snapshot& snapshot = store->snapshot_ = std::move(salvaged);
  RETURN_IF_ERROR(snapshot.FindRollbackTarget(round).status());
  ASSIGN_OR_RETURN(const uint64_t sequence, DropDamagedPointers(folder));
  // This pointer must beat etcd's, which may be ahead of every copy that is left. No job commits as
  // often as the clock counts microseconds.
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  store->sequence_ = std::max<uint64_t>(sequence, now / std::chrono::microseconds(1));
  RETURN_IF_ERROR(store->BeginEpoch());
  Result<Rollback> done = Rollback{.from_round = round, .to_round = round};
  if (round == snapshot.head.record.round + snapshot.lost_rounds) {
    RETURN_IF_ERROR(store->WritePointer(snapshot.head_file));  // So the open round keeps its spool.
  } else {
    done = store->RollBack(round, charge);
  }
  for (const Path& path :
       {store->epoch_folder_, folder / store->snapshot_.head_file.path, folder / kPointerFile})
    MatchOwner(path, folder / kLockFile);
  return done;
}

Result<std::unique_ptr<Store>> Store::Open(const Path& folder, const JobStart& start,
                                           size_t keep_checkpoints, Lease* lease) {
  ASSIGN_OR_RETURN(const bool is_relays, IsPresent(folder / kMirrorFolder));
  if (is_relays) return FailedPrecondition("{} is a relay's folder", folder.string());
  ASSIGN_OR_RETURN(std::unique_ptr<Store> store, Lock(folder, keep_checkpoints, lease));
  const Result<bool> has_job = store->ReadHead();
  if (!has_job.ok()) return WithAdvice(has_job.status(), folder);
  RETURN_IF_ERROR(*has_job ? store->ResumeJob(start) : store->StartJob(start));
  RETURN_IF_ERROR(store->TakeOver());
  store->pruner_.Prune();
  return store;
}

Result<std::unique_ptr<Store>> Store::OpenMirror(const Path& folder, Snapshot root) {
  ASSIGN_OR_RETURN(std::unique_ptr<Store> store, Lock(folder, /*keep_checkpoints=*/0));
  store->snapshot_ = std::move(root);
  ASSIGN_OR_RETURN(store->master_, store->snapshot_.ReadModel(store->head().master));
  RETURN_IF_ERROR(store->BeginEpoch());
  RETURN_IF_ERROR(store->TakeOver());
  return store;
}

// A run that was killed may have renamed a file without syncing its folder. This one will act on
// what it sees, so that must survive a power cut.
Status Store::TakeOver() {
  ShareCheckpoints();
  ASSIGN_OR_RETURN(token_key_, snapshot_.ReadText(job().token_key));
  // Restoring a volume, or mounting it for a pod's group, may have widened its mode.
  if (const Status kept = RestrictToOwner(snapshot_.folder / job().token_key.path); !kept.ok())
    warnings_.push_back(kept.message());
  if (head().noise_state) std::ignore = RestrictToOwner(folder_ / head().noise_state->path);
  ASSIGN_OR_RETURN(fixed_, snapshot_.ReadModel(job().fixed));
  std::ignore = SyncDirectory(folder_ / "..");  // It need not be ours to read.
  RETURN_IF_ERROR(AdoptSpools(earlier_epochs_, epoch_folder_, head()));
  if (lease_ != nullptr) RETURN_IF_ERROR(WritePointer(snapshot_.head_file));
  unfinished_uploads_.Adopt(earlier_epochs_, epoch_folder_);
  DropLeftovers(folder_, earlier_epochs_, head());
  return {};
}

Status Store::BeginEpoch() {
  ASSIGN_OR_RETURN(earlier_epochs_, EpochFolders(folder_));
  uint64_t latest = 0;
  for (const Path& epoch : earlier_epochs_) {
    const std::string name = epoch.filename().string();
    latest = std::max(latest, ParseWhole<uint64_t>(name.substr(kEpochPrefix.size())).value_or(0));
  }
  epoch_folder_ = folder_ / fmt::format("{}{:06}", kEpochPrefix, latest + 1);
  RETURN_IF_ERROR(MakeDirectories(epoch_folder_));
  // If the lease still holds, every later leader will see this epoch and take a higher number.
  return Confirm();
}

Status Store::StartJob(const JobStart& start) {
  const auto& [model, tensors, privacy_settings, open_account] = start;
  ASSIGN_OR_RETURN(const std::optional<PrivacySpent> account, open_account());
  RETURN_IF_ERROR(WithAdvice(CheckHoldsNoProgress(folder_), folder_));
  RETURN_IF_ERROR(BeginEpoch());
  JobRecord& job = snapshot_.job;
  job = {.id = RandomId(),
         .tensors = tensors,
         .metadata = model.metadata,
         .privacy = privacy_settings,
         .publishes = true};
  Commit commit{.version = RandomId(), .privacy = account};

  ASSIGN_OR_RETURN(ModelWriter fixed, CreateModelFile("fixed.safetensors", false));
  ASSIGN_OR_RETURN(ModelWriter master,
                   CreateModelFile(RoundFileName(0, commit.version, "safetensors"), true));
  for (const TensorSlot& slot : tensors) {
    const TensorView& tensor = model.tensors.at(slot.name);
    job.initial_hashes.push_back(Hash64(tensor.bytes));
    RETURN_IF_ERROR((slot.IsUploaded() ? master : fixed).Write(slot.name, tensor));
  }
  const std::string key = RandomKey();
  ASSIGN_OR_RETURN(job.token_key, Publish("token.key", key, Access::kOwnerOnly));
  ASSIGN_OR_RETURN(job.fixed, Publish(fixed.draft()));
  ASSIGN_OR_RETURN(commit.job, Publish("job.json", ToJson(job)));
  ASSIGN_OR_RETURN(commit.master, Publish(master.draft()));
  ASSIGN_OR_RETURN(MappedModel mapped, MapStoredModel(master.draft().destination()));
  PreparedCommit first{std::move(commit), std::move(mapped)};
  return MakeCurrent(first);
}

Status Store::ResumeJob(const JobStart& start) {
  RETURN_IF_ERROR(snapshot_.CheckSameModel(start.model, start.tensors));
  if (Status read = ReadModels(head(), master_, state_); !read.ok()) {
    if (!IsLoss(read) || head().record.round == 0) return read;
    return DataLoss("{}. Restore that file, or go back with `fedpress rollback --round {}`",
                    read.message(), head().record.round - 1);
  }
  RETURN_IF_ERROR(ReadHistory());
  ASSIGN_OR_RETURN(steering_, snapshot_.ReadSteering());
  return BeginEpoch();
}

}  // namespace fedpress
