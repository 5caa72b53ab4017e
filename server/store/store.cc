#include "server/store/store.h"

#include <algorithm>
#include <charconv>

#include "core/crypto.h"
#include "core/errors.h"
#include "core/hash.h"
#include "core/text.h"
#include "server/store/spool.h"

namespace fedpress {
namespace {

// Without a pointer, a folder may hold no more than a crash during the first start leaves.
Status CheckHoldsNoProgress(const std::vector<Path>& epoch_folders) {
  for (const Path& epoch : epoch_folders) {
    ASSIGN_OR_RETURN(const std::vector<Path> entries, ListDirectory(epoch));
    for (const Path& entry : entries) {
      const std::string name = entry.filename().string();
      const bool is_result = name.starts_with(kRoundPrefix) && !name.starts_with("round-000000-");
      if (is_result || name.starts_with(kSpoolPrefix)) {
        return DataLoss("{} is missing, though the folder holds results such as {}",
                        (epoch.parent_path() / kPointerFile).string(), entry.string());
      }
    }
  }
  return {};
}

}  // namespace

// Leaders share the lock. It keeps a single server off their folder, where the file system can.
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

// The folder's is the newer if etcd has lost data, or a single server has run since.
Result<std::optional<Pointer>> Store::NewestPointer() {
  ASSIGN_OR_RETURN(std::optional<Pointer> newest, ReadPointer(folder_));
  ASSIGN_OR_RETURN(const std::optional<std::string> text,
                   lease_ != nullptr ? lease_->ReadPointer() : std::optional<std::string>());
  if (text) {
    ASSIGN_OR_RETURN(const Pointer shared, Within(FromJson<Pointer>(*text), "the pointer in etcd"));
    if (!Exists(folder_ / shared.commit.path) || shared.format != kStateFormat) {
      return FailedPrecondition(
          "etcd has a commit for this cluster.name that {} lacks. All of a job's servers need the "
          "same folder, and each job a name of its own",
          folder_.string());
    }
    if (!newest || shared.sequence > newest->sequence) newest = shared;
  }
  if (newest) sequence_ = newest->sequence;
  return newest;
}

Status Store::WritePointer(const StoredFile& commit) {
  const std::string text = ToJson(Pointer{.commit = commit, .sequence = ++sequence_});
  if (lease_ == nullptr) return WriteFile(folder_ / kPointerFile, text);
  RETURN_IF_ERROR(lease_->SwapPointer(text));
  return WriteFile(epoch_folder_ / kPointerFile, text);
}

Result<Rollback> Store::RollBackAtRest(const Path& folder, uint32_t round) {
  RETURN_IF_ERROR(Snapshot::ReadStarted(folder).status());
  ASSIGN_OR_RETURN(const std::unique_ptr<Store> store, Lock(folder, /*keep_checkpoints=*/0));
  RETURN_IF_ERROR(store->NewestPointer().status());
  ASSIGN_OR_RETURN(store->snapshot_, Snapshot::ReadStarted(folder));
  RETURN_IF_ERROR(store->BeginEpoch());
  Result<Rollback> done = store->RollBack(round);
  for (const Path& path :
       {store->epoch_folder_, folder / store->snapshot_.head_file.path, folder / kPointerFile})
    MatchOwner(path, folder / kLockFile);
  return done;
}

Result<std::unique_ptr<Store>> Store::Open(const Path& folder, const JobStart& start,
                                           size_t keep_checkpoints, Lease* lease) {
  if (Exists(folder / kMirrorFolder))
    return FailedPrecondition("{} is a relay's folder", folder.string());
  ASSIGN_OR_RETURN(std::unique_ptr<Store> store, Lock(folder, keep_checkpoints, lease));
  ASSIGN_OR_RETURN(const std::optional<Pointer> pointer, store->NewestPointer());
  ASSIGN_OR_RETURN(store->snapshot_,
                   pointer ? Snapshot::At(folder, pointer->commit) : Snapshot{.folder = folder});
  RETURN_IF_ERROR(pointer ? store->ResumeJob(start) : store->StartJob(start));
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

Status Store::Follow(const Snapshot& root) {
  if (root.head.version == head().version) return {};
  ASSIGN_OR_RETURN(master_, MapModel(root.folder / root.head.master.path));
  DropSpool(head().version);
  DropSpool(EvaluationVersion(head().version));
  snapshot_.head = root.head;
  return {};
}

// A run that was killed may have renamed a file without syncing its folder. This one will act on
// what it sees, so that must survive a power cut.
Status Store::TakeOver() {
  ASSIGN_OR_RETURN(token_key_, snapshot_.ReadText(job().token_key));
  ASSIGN_OR_RETURN(fixed_, snapshot_.ReadModel(job().fixed));
  std::ignore = SyncDirectory(folder_ / "..");  // It need not be ours to read.
  RETURN_IF_ERROR(AdoptSpools(earlier_epochs_, epoch_folder_, head()));
  if (lease_ != nullptr) RETURN_IF_ERROR(WritePointer(snapshot_.head_file));
  DropLeftovers(folder_, earlier_epochs_, head());
  return {};
}

Status Store::BeginEpoch() {
  ASSIGN_OR_RETURN(earlier_epochs_, EpochFolders(folder_));
  uint64_t latest = 0;
  for (const Path& epoch : earlier_epochs_) {
    const std::string name = epoch.filename().string();
    uint64_t number = 0;
    std::from_chars(name.data() + kEpochPrefix.size(), name.data() + name.size(), number);
    latest = std::max(latest, number);
  }
  epoch_folder_ = folder_ / fmt::format("{}{:06}", kEpochPrefix, latest + 1);
  RETURN_IF_ERROR(MakeDirectories(epoch_folder_));
  return Confirm();  // So every later leader has a later epoch, which this one has not listed.
}

Status Store::StartJob(const JobStart& start) {
  const auto& [model, tensors, privacy_settings, open_account] = start;
  ASSIGN_OR_RETURN(const std::optional<PrivacySpent> account, open_account());
  RETURN_IF_ERROR(BeginEpoch());
  RETURN_IF_ERROR(CheckHoldsNoProgress(earlier_epochs_));
  JobRecord& job = snapshot_.job;
  job = {.id = RandomId(),
         .tensors = tensors,
         .metadata = model.metadata,
         .privacy = privacy_settings};
  Commit commit{.version = RandomId(), .privacy = account};

  ASSIGN_OR_RETURN(ModelWriter fixed, CreateModelFile("fixed.safetensors", false));
  ASSIGN_OR_RETURN(ModelWriter master,
                   CreateModelFile(RoundFileName(0, commit.version, "safetensors"), true));
  for (const TensorSlot& slot : tensors) {
    const TensorView& tensor = model.tensors.at(slot.name);
    job.initial_hashes.push_back(Hash64(tensor.bytes));
    RETURN_IF_ERROR((slot.IsUploaded() ? master : fixed).Write(slot.name, tensor));
  }
  ASSIGN_OR_RETURN(const std::string key, RandomKey());
  ASSIGN_OR_RETURN(job.token_key, Publish("token.key", key, Access::kOwnerOnly));
  ASSIGN_OR_RETURN(job.fixed, Publish(fixed.draft()));
  ASSIGN_OR_RETURN(commit.job, Publish("job.json", ToJson(job)));
  ASSIGN_OR_RETURN(commit.master, Publish(master.draft()));
  ASSIGN_OR_RETURN(MappedModel mapped, MapModel(master.draft().destination()));
  PreparedCommit first{std::move(commit), std::move(mapped)};
  return MakeCurrent(first);
}

Status Store::ResumeJob(const JobStart& start) {
  RETURN_IF_ERROR(snapshot_.CheckSameModel(start.model, start.tensors));
  RETURN_IF_ERROR(ReadHistory());
  return BeginEpoch();
}

Status Store::ReadHistory() {
  ASSIGN_OR_RETURN(master_, snapshot_.ReadModel(head().master));
  ASSIGN_OR_RETURN(state_, head().state ? snapshot_.ReadModel(head().state->file) : MappedModel());
  pruner_.Forget();
  return snapshot_.WalkHistory([this](const StoredFile& file, const Commit& commit) {
    Index(file, commit);
    pruner_.AddEarlier(commit);
    return true;
  });
}

Result<Rollback> Store::RollBack(uint32_t round) {
  ASSIGN_OR_RETURN(Commit commit, snapshot_.FindRollbackTarget(round));
  const uint64_t replaced_version = head().version;
  commit.version = RandomId();
  commit.chain.reset();                                             // Its files are gone.
  if (const std::optional<PrivacySpent>& spent = head().privacy) {  // What was released stays so.
    const double clip_norm = commit.privacy.value().clip_norm;
    commit.privacy = spent;
    commit.privacy->clip_norm = clip_norm;
  }
  commit.rollbacks = head().rollbacks;
  Rollback& rollback = commit.rollbacks.emplace_back();
  rollback = {static_cast<uint32_t>(commit.rollbacks.size()),
              commit.version,
              UtcText(std::time(nullptr)),
              head().record.round,
              round,
              snapshot_.head_file,
              {commit.master}};
  if (head().best) rollback.kept.push_back(head().best->master);
  RETURN_IF_ERROR(SwapPointer(commit));
  DropSpool(replaced_version);
  DropSpool(EvaluationVersion(replaced_version));
  RETURN_IF_ERROR(ReadHistory());
  return commit.rollbacks.back();
}

void Store::DropSpool(uint64_t version) const {
  DiscardSpool(SpoolFolder(version));
  DiscardSpool(SpoolFolder(SideVersion(version)));
}

Path Store::SpoolFolder(uint64_t version) const { return epoch_folder_ / SpoolName(version); }

Result<std::vector<Path>> Store::SpooledFiles(uint64_t version) const {
  ASSIGN_OR_RETURN(std::vector<Path> files, ListDirectory(SpoolFolder(version)));
  std::erase_if(files, [](const Path& file) { return file.extension() != kSpoolExtension; });
  return files;
}

void Store::Index(const StoredFile& file, const Commit& commit) {
  const std::lock_guard lock(history_mutex_);
  commit_by_task_version_[commit.record.base_version] = file;
  if (commit.record.evaluation) commit_by_task_version_[EvaluationVersion(commit.version)] = file;
}

Result<std::optional<uint64_t>> Store::FindUpdate(uint64_t version, const std::string& client,
                                                  uint32_t max_staleness) const {
  for (uint32_t staleness = 0; staleness <= max_staleness; ++staleness) {
    std::unique_lock lock(history_mutex_);
    const auto found = commit_by_task_version_.find(version);
    if (found == commit_by_task_version_.end()) break;
    const StoredFile file = found->second;
    std::shared_ptr<const Commit> read =
        last_read_.first == file.sha256 ? last_read_.second : nullptr;
    if (read == nullptr) {
      ASSIGN_OR_RETURN(Commit fresh, snapshot_.ReadCommit(file));
      last_read_ = {file.sha256, read = std::make_shared<const Commit>(std::move(fresh))};
    }
    lock.unlock();
    const Commit& commit = *read;
    const RoundRecord& record = commit.record;
    const bool is_training = version == record.base_version;
    const std::vector<Participant>& participants =
        is_training ? record.participants : record.evaluation.value().participants;
    const auto own = std::ranges::lower_bound(participants, client, {}, &Participant::name);
    if (own != participants.end() && own->name == client &&
        own->task_round + staleness == record.round)
      return own->update_id;
    if (!is_training) break;
    version = commit.version;
  }
  return std::nullopt;
}

Result<ModelWriter> Store::CreateStateFile(uint64_t version,
                                           std::map<std::string, TensorType> types) const {
  return ModelWriter::Create(
      epoch_folder_ / RoundFileName(head().record.round + 1, version, kStateExtension),
      std::move(types));
}

Result<Reservation> Store::Reserve(size_t clients,
                                   std::map<std::string, TensorType> state_types) const {
  constexpr uint64_t kRecordBytes = 1 << 20;
  constexpr uint64_t kBytesPerParticipant = 2048;
  const uint64_t version = RandomId();
  ASSIGN_OR_RETURN(
      ModelWriter master,
      CreateModelFile(RoundFileName(head().record.round + 1, version, "safetensors"), true));
  ASSIGN_OR_RETURN(File room, File::CreateUnnamed(epoch_folder_));
  RETURN_IF_ERROR(room.Allocate(kRecordBytes + clients * kBytesPerParticipant));
  RETURN_IF_ERROR(MakeDirectories(SpoolFolder(head().version)));
  Reservation reservation{version, std::move(master), std::nullopt, std::move(room)};
  if (state_types.empty()) return reservation;
  ASSIGN_OR_RETURN(ModelWriter state, CreateStateFile(version, std::move(state_types)));
  reservation.state.emplace(std::move(state));
  return reservation;
}

Status Store::TryDisk(uint64_t bytes) const {
  ASSIGN_OR_RETURN(const File file, File::CreateUnnamed(epoch_folder_));
  RETURN_IF_ERROR(file.Allocate(bytes + 1));
  RETURN_IF_ERROR(file.WriteAt(bytes, AsBytes("x")));
  return file.Sync();
}

Result<PreparedCommit> Store::Prepare(Reservation reservation, RoundRecord record,
                                      const std::string& strategy) const {
  record.round = head().record.round + 1;
  record.base_version = head().version;
  PreparedCommit prepared{{.version = reservation.version,
                           .record = std::move(record),
                           .job = head().job,
                           .master = head().master,
                           .parent = snapshot_.head_file,
                           .state = head().state,
                           .best = head().best,
                           .rollbacks = head().rollbacks,
                           .privacy = head().privacy},
                          master_,
                          state_,
                          std::move(reservation.room_for_records)};
  if (!prepared.commit.record.failure.empty()) return prepared;
  DraftFile& master = reservation.master.draft();
  ASSIGN_OR_RETURN(prepared.commit.master, Publish(master));
  ASSIGN_OR_RETURN(prepared.master, MapModel(master.destination()));
  if (!reservation.state) return prepared;
  const Result<StoredFile> state = Publish(reservation.state->draft());
  if (!state.ok()) Discard(master.destination());
  RETURN_IF_ERROR(state.status());
  prepared.commit.state = {strategy, *state};
  ASSIGN_OR_RETURN(prepared.state, MapModel(reservation.state->draft().destination()));
  return prepared;
}

PreparedCommit Store::PrepareEvaluated(Evaluation evaluation, std::optional<BestModel> best) const {
  PreparedCommit prepared{head(), master_, state_};
  prepared.commit.record.evaluation = std::move(evaluation);
  prepared.commit.best = std::move(best);
  return prepared;
}

Path Store::PathFor(const Commit& commit, std::string_view extension) const {
  return epoch_folder_ / RoundFileName(commit.record.round, commit.version, extension);
}

Status Store::SwapPointer(const Commit& commit) {
  ASSIGN_OR_RETURN(
      const StoredFile file,
      Publish(PathFor(commit, commit.record.evaluation ? "evaluated.json" : "json").filename(),
              ToJson(commit)));
  RETURN_IF_ERROR(WritePointer(file));
  Index(file, commit);
  snapshot_.head = commit;
  snapshot_.head_file = file;
  return {};
}

Status Store::MakeCurrent(PreparedCommit& prepared) {
  const Commit& commit = prepared.commit;
  prepared.room_for_records.reset();
  RETURN_IF_ERROR(SwapPointer(commit));
  master_ = std::move(prepared.master);
  state_ = std::move(prepared.state);

  DropSpool(commit.record.evaluation ? EvaluationVersion(commit.version)
                                     : commit.record.base_version);
  pruner_.AddNewest(commit);
  pruner_.Prune();
  return {};
}

Status Store::SetPaused(bool paused) const {
  RETURN_IF_ERROR(Confirm());
  if (paused) return WriteFile(folder_ / kPausedFile, "");
  Discard(folder_ / kPausedFile);
  return SyncDirectory(folder_);
}

void Store::Announce(const LiveStatus& status) const {
  constexpr size_t kFileBytes = 4096;
  if (!SeemsHeld()) return;
  std::string text = ToJson(status);
  text.resize(std::max(text.size(), kFileBytes), ' ');
  // In place and at one size, so that it can still say that the disk is full.
  const Result<File> file = File::OpenOrCreate(folder_ / kLiveStatusFile);
  if (file.ok()) std::ignore = file->WriteAt(0, AsBytes(text));
}

Result<ModelWriter> Store::CreateModelFile(const std::string& name, bool uploaded_tensors) const {
  std::map<std::string, TensorType> types;
  for (const TensorSlot& slot : job().tensors) {
    if (slot.IsUploaded() == uploaded_tensors) types.emplace(slot.name, slot.MasterType());
  }
  return ModelWriter::Create(epoch_folder_ / name, std::move(types));
}

Result<StoredFile> Store::Publish(DraftFile& draft) const {
  ASSIGN_OR_RETURN(std::string hash, Sha256(draft.file()));
  if (Status published = draft.Publish(); !published.ok()) {
    Discard(draft.destination());
    return published;
  }
  return StoredFile{epoch_folder_.filename() / draft.destination().filename(), std::move(hash)};
}

Result<StoredFile> Store::Publish(const std::string& name, std::string_view text,
                                  Access access) const {
  RETURN_IF_ERROR(WriteFile(epoch_folder_ / name, text, access));
  return StoredFile{epoch_folder_.filename() / name, Sha256(text)};
}

}  // namespace fedpress
