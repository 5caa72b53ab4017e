#include "server/storage/store.h"

#include <sys/mman.h>

#include <algorithm>

#include "core/crypto.h"
#include "core/errors.h"
#include "core/hash.h"
#include "core/text.h"

namespace fedpress {
namespace {

// The versions that a round has had before rollbacks to it gave it new ones, as far as their
// records can be read.
std::vector<uint64_t> FormerVersions(const Snapshot& job, const Commit& commit) {
  std::vector<uint64_t> versions;
  for (const Rollback& rollback : commit.rollbacks) {
    if (rollback.to_round != commit.record.round) continue;
    const Result<Snapshot> before = job.BeforeRollback(rollback.number);
    const Result<Commit> former =
        before.ok() ? before->FindRound(rollback.to_round) : before.status();
    if (former.ok() && former->record.base_version == commit.record.base_version)
      versions.push_back(former->version);
  }
  return versions;
}

}  // namespace

Status Store::WritePointer(const StoredFile& commit) {
  const std::string text = ToJson(Pointer{.commit = commit, .sequence = ++sequence_});
  if (!in_doubt_) in_doubt_ = commit;
  if (lease_ != nullptr) RETURN_IF_ERROR(lease_->SwapPointer(text));
  RETURN_IF_ERROR(WriteFile((lease_ != nullptr ? epoch_folder_ : folder_) / kPointerFile, text));
  in_doubt_.reset();
  return {};
}

Status Store::SettlePointer() {
  if (!in_doubt_) return {};
  const Path unused = folder_ / in_doubt_->path;
  RETURN_IF_ERROR(WritePointer(snapshot_.head_file));
  // The abandoned record must go, or a search for the newest record would find it.
  if (unused != folder_ / snapshot_.head_file.path) Discard(unused);
  return {};
}

Status Store::CheckUnchanged(const Checksums& model) const {
  const Status whole = model.Check();
  if (whole.ok()) return {};
  NoteDamage(whole);
  return Unavailable("the job is stopping: {}", whole.message());
}

void Store::NoteDamage(const Status& damage) const {
  const MutexLock lock(damage_mutex_);
  damage_ = damage;
}

Status Store::damage() const {
  const MutexLock lock(damage_mutex_);
  return damage_;
}

Status Store::Follow(const Snapshot& root) {
  if (root.head.version == head().version) {
    snapshot_.head.chain = root.head.chain;
    return {};
  }
  ASSIGN_OR_RETURN(master_, MapStoredModel(root.folder / root.head.master.path));
  DropSpool(head().version);
  DropSpool(EvaluationVersion(head().version));
  snapshot_.head = root.head;
  return {};
}

Status Store::ReadModels(const Commit& commit, MappedModel& master, MappedModel& state) const {
  ASSIGN_OR_RETURN(master, snapshot_.ReadModel(commit.master));
  ASSIGN_OR_RETURN(state, commit.state ? snapshot_.ReadModel(commit.state->file) : MappedModel());
  return {};
}

Status Store::ReadHistory() {
  pruner_.Forget();
  return snapshot_.WalkHistory(
      [this](const StoredFile& file, const Commit& commit) {
        Index(file, commit);
        pruner_.AddEarlier(commit);
        return true;
      },
      [this](const Status& damage) { warnings_.push_back(DescribeGap(damage)); });
}

// No server may have adopted the spool yet, so it can be in any epoch.
Result<bool> Store::IsUnmasking() const {
  ASSIGN_OR_RETURN(const std::vector<Path> epochs, EpochFolders(folder_));
  return std::ranges::any_of(epochs, [this](const Path& epoch) {
    return Exists(epoch / SpoolName(SideVersion(head().version)) / kAttemptFile);
  });
}

Result<Rollback> Store::RollBack(uint32_t round, const Charge& charge) {
  ASSIGN_OR_RETURN(const bool was_unmasking, IsUnmasking());
  ASSIGN_OR_RETURN(Commit commit, snapshot_.FindRollbackTarget(round));
  MappedModel master;
  MappedModel state;
  RETURN_IF_ERROR(ReadModels(commit, master, state));
  const uint64_t replaced_version = head().version;
  commit.version = RandomId();
  commit.chain.reset();  // Its files are gone, as is its noise's state.
  commit.noise_state.reset();
  // Privacy that has been spent stays spent; only the clip norm goes back.
  if (head().privacy) {
    const double clip_norm = commit.privacy.value().clip_norm;
    ASSIGN_OR_RETURN(commit.privacy, charge(snapshot_, was_unmasking));
    commit.privacy->clip_norm = clip_norm;
  }
  commit.rollbacks = head().rollbacks;
  Rollback& rollback = commit.rollbacks.emplace_back();
  rollback = {static_cast<uint32_t>(commit.rollbacks.size()),
              commit.version,
              UtcText(std::time(nullptr)),
              head().record.round + snapshot_.lost_rounds,
              round,
              snapshot_.head_file,
              {commit.master}};
  if (was_unmasking) rollback.was_unmasking = true;
  if (head().best) rollback.kept.push_back(head().best->master);
  RETURN_IF_ERROR(Within(SwapPointer(commit),
                         "the rollback has failed, though a restart before the disk works again "
                         "may find it done"));
  master_ = std::move(master);
  state_ = std::move(state);
  DropSpool(replaced_version);
  DropSpool(EvaluationVersion(replaced_version));
  std::ignore = ReadHistory();  // At worst, old checkpoints stay until the next start.
  // An update that has been rolled back must not be acknowledged when its client asks again.
  const MutexLock lock(history_mutex_);
  std::erase_if(commit_by_task_version_,
                [round](const auto& entry) { return RoundOfFile(entry.second.path) > round; });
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

Result<std::vector<SpooledUpdate>> Store::OpenSpool(uint64_t version) const {
  ASSIGN_OR_RETURN(const std::vector<Path> files, SpooledFiles(version));
  return OpenSpooledUpdates(files);
}

void Store::Index(const StoredFile& file, const Commit& commit) {
  std::vector<uint64_t> evaluated;
  if (commit.record.evaluation) {  // A rollback to a round keeps its evaluation.
    evaluated = FormerVersions(snapshot_, commit);
    evaluated.push_back(commit.version);
  }
  const MutexLock lock(history_mutex_);
  commit_by_task_version_[commit.record.base_version] = file;
  for (const uint64_t version : evaluated)
    commit_by_task_version_[EvaluationVersion(version)] = file;
}

Result<std::optional<uint64_t>> Store::FindUpdate(uint64_t version, const std::string& client,
                                                  uint32_t max_staleness) const {
  for (uint32_t staleness = 0; staleness <= max_staleness; ++staleness) {
    MutexLock lock(history_mutex_);
    const auto found = commit_by_task_version_.find(version);
    if (found == commit_by_task_version_.end()) break;
    const StoredFile file = found->second;
    std::shared_ptr<const Commit> read =
        last_read_.first == file.sha256 ? last_read_.second : nullptr;
    if (read == nullptr) {
      Result<Commit> fresh = snapshot_.ReadCommit(file);
      if (IsLoss(fresh.status())) break;
      RETURN_IF_ERROR(fresh.status());
      last_read_ = {file.sha256, read = std::make_shared<const Commit>(*std::move(fresh))};
    }
    lock.Unlock();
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

Result<Reservation> Store::Reserve(size_t clients, std::map<std::string, TensorType> state_types,
                                   std::map<std::string, TensorType> noise_types) const {
  const uint64_t version = RandomId();
  ASSIGN_OR_RETURN(
      ModelWriter master,
      CreateModelFile(RoundFileName(head().record.round + 1, version, "safetensors"), true));
  ASSIGN_OR_RETURN(File room, File::CreateUnnamed(epoch_folder_));
  RETURN_IF_ERROR(room.Allocate(RoomForRecord(clients)));
  RETURN_IF_ERROR(MakeDirectories(SpoolFolder(head().version)));
  Reservation reservation{version, std::move(master), std::nullopt, std::move(room)};
  if (!noise_types.empty()) {
    const std::string name = RoundFileName(head().record.round + 1, version, kNoiseStateExtension);
    ASSIGN_OR_RETURN(
        ModelWriter noise,
        ModelWriter::Create(epoch_folder_ / name, std::move(noise_types), {}, Access::kOwnerOnly));
    reservation.noise_state.emplace(std::move(noise));
  }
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
                           .fruitless_search = head().fruitless_search,
                           .rollbacks = head().rollbacks,
                           .privacy = head().privacy,
                           .config_changes = steering().config},
                          master_,
                          state_,
                          std::move(reservation.room_for_records)};
  if (!prepared.commit.record.failure.empty()) return prepared;
  // Taking the new model's checksum touches all its pages, so the old one gives its own back first.
  for (const Mapping& old : master_.mappings)
    ::madvise(const_cast<std::byte*>(old.bytes.data()), old.bytes.size(), MADV_DONTNEED);
  const Status published = PublishModels(reservation, strategy, prepared);
  if (published.ok()) return prepared;
  Discard(reservation.master.draft().destination());
  if (reservation.noise_state) EraseSecret(reservation.noise_state->draft().destination());
  return published;
}

Status Store::PublishModels(Reservation& reservation, const std::string& strategy,
                            PreparedCommit& prepared) const {
  ASSIGN_OR_RETURN(prepared.commit.master, Publish(reservation.master.draft()));
  ASSIGN_OR_RETURN(prepared.master, MapStoredModel(reservation.master.draft().destination()));
  if (reservation.noise_state) {
    ASSIGN_OR_RETURN(prepared.commit.noise_state, Publish(reservation.noise_state->draft()));
  }
  if (!reservation.state) return {};
  ASSIGN_OR_RETURN(StoredFile state, Publish(reservation.state->draft()));
  prepared.commit.state = {strategy, std::move(state)};
  ASSIGN_OR_RETURN(prepared.state, MapStoredModel(reservation.state->draft().destination()));
  return {};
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
  // Two states in a row would give a round's noise away.
  if (const std::optional<StoredFile>& old = head().noise_state;
      old && !(commit.noise_state && commit.noise_state->path == old->path))
    EraseSecret(folder_ / old->path);
  snapshot_.head = commit;
  snapshot_.head_file = file;
  ShareCheckpoints();
  return {};
}

void Store::ShareCheckpoints() {
  const MutexLock lock(checkpoints_mutex_);
  checkpoints_ = Checkpoints::Of(head());
}

Checkpoints Store::checkpoints() const {
  const MutexLock lock(checkpoints_mutex_);
  return checkpoints_;
}

Status Store::MakeCurrent(PreparedCommit& prepared) {
  const Commit& commit = prepared.commit;
  prepared.room_for_records.reset();
  RETURN_IF_ERROR(SwapPointer(commit));
  master_ = std::move(prepared.master);
  state_ = std::move(prepared.state);

  // The updates of a private job must not outlive their round.
  if (!commit.record.evaluation && job().privacy.empty()) {
    const Result<std::vector<Path>> spooled = SpooledFiles(commit.record.base_version);
    if (spooled.ok() && !spooled->empty()) spare_files_.Keep(*spooled, epoch_folder_);
  }
  DropSpool(commit.record.evaluation ? EvaluationVersion(commit.version)
                                     : commit.record.base_version);
  pruner_.AddNewest(commit);
  pruner_.Prune();
  return {};
}

Status Store::SetPaused(bool paused) const {
  RETURN_IF_ERROR(Confirm());
  return SetMarker(folder_ / kPausedFile, paused);
}

Status Store::SetSteering(Steering steering) {
  RETURN_IF_ERROR(Confirm());
  RETURN_IF_ERROR(WriteFile(folder_ / kSteeringFile, ToJson(steering)));
  steering_ = std::move(steering);
  return {};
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
  draft.file().BeginSync();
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
