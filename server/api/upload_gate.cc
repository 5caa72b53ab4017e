#include "server/api/upload_gate.h"

#include <algorithm>
#include <cmath>

#include "compression/chunk_order.h"
#include "compression/chunking.h"
#include "compression/codecs/low_rank.h"
#include "core/errors.h"
#include "core/report.h"
#include "core/text.h"
#include "server/system/file_budget.h"

namespace fedpress {
namespace {

Status CheckValues(const ManifestEntry& entry, const ChunkRecord& record) {
  const TensorType type = entry.MasterType();
  const Chunk chunk = CodedChunkAt(type, record.index, entry.upload->info);
  if (chunk.dtype != DType::kBool) return ValidateChunk(*entry.upload, chunk, record.payload);
  Buffer values(chunk.count);
  RETURN_IF_ERROR(entry.upload->codec->Decode(chunk, record.payload, values.bytes()));
  const auto largest = static_cast<int>(std::ranges::max(values.bytes()));
  return largest <= 1 ? Status() : InvalidArgument("expected booleans, got the byte {}", largest);
}

Status TakenOver() { return Unavailable("a later stream has taken this upload over"); }

}  // namespace

// One update on its way in. Not thread-safe.
class Upload {
 public:
  // `terms` are null for a relay's sum.
  Upload(UploadGate& gate, UploadTarget target, std::shared_ptr<const Terms> terms,
         uint64_t version, uint64_t manifest_id, Participant participant)
      : gate_(gate),
        target_(std::move(target)),
        scheduler_(target_.scheduler != nullptr ? *target_.scheduler : gate.scheduler_),
        terms_(std::move(terms)),
        version_(version),
        manifest_id_(manifest_id),
        participant_(std::move(participant)),
        order_(target_.has_frames ? ChunkOrder::OfUpload(manifest()) : ChunkOrder(manifest(), {})),
        bytes_by_tensor_(manifest().size()) {}

  // Begin may be called again, by a stream that continues the upload.
  UploadStep Begin() { return Noting(Open()); }
  UploadStep Add(ByteView frame) { return Noting(Take(frame)); }
  Status Incomplete() { return Noting(order_.CheckDone()).status(); }

  bool IsSameUpdate(const Upload& other) const {
    return manifest_id_ == other.manifest_id_ && update_id() == other.update_id();
  }
  uint64_t update_id() const { return participant_.update_id; }
  std::pair<uint64_t, std::string> key() const { return {version_, participant_.name}; }
  UploadProgress progress() const { return {order_.accepted(), bytes_taken_}; }

  void LeaveForNextRun() {
    if (spool_ && bookmark_ && bookmark_->Leave()) spool_->draft().Leave();
  }

 private:
  const Manifest& manifest() const {
    return target_.manifest ? *target_.manifest : terms_->manifest;
  }

  // The history has what clients moved, and not what relays did.
  void CountTraffic(const Traffic& traffic) const {
    if (terms_ != nullptr) gate_.telemetry_.traffic().Count(traffic);
  }

  UploadStep Noting(UploadStep step);
  UploadStep Open();
  Status StartFile();
  UploadStep Take(ByteView frame);
  Status Append(ByteView frame);
  UploadStep Judge(const std::optional<Scheduler::Placement>& placement) const;
  Status Verify(const ChunkRecord& record);
  UploadStep StoreIfWhole();

  UploadGate& gate_;
  const UploadTarget target_;
  Scheduler& scheduler_;
  const std::shared_ptr<const Terms> terms_;
  const uint64_t version_;
  const uint64_t manifest_id_;
  Participant participant_;
  ChunkOrder order_;
  uint64_t bytes_taken_ = 0;
  std::vector<uint64_t> bytes_by_tensor_;
  std::optional<SpoolWriter> spool_;
  std::optional<Bookmark> bookmark_;
};

Result<UploadStream> UploadGate::Open(const Caller& caller, UploadRequest request) {
  RETURN_IF_ERROR(driver_.CheckServing());
  ASSIGN_OR_RETURN(const uint64_t version, tokens_.Redeem(caller.name, caller.token));
  ASSIGN_OR_RETURN(std::shared_ptr<Upload> fresh,
                   caller.is_relay ? AdmitSum(caller, version, request.update_id)
                                   : AdmitUpdate(caller, version, std::move(request)));
  const MutexLock lock(mutex_);
  if (slots_.size() >= next_sweep_at_) DropIdle();
  std::shared_ptr<UploadStream::Slot>& slot = slots_[fresh->key()];
  if (slot == nullptr) slot = std::make_shared<UploadStream::Slot>();
  return UploadStream(slot, std::move(fresh));
}

Result<std::optional<UploadStream>> UploadGate::Rejoin(const Caller& caller, uint64_t update_id) {
  RETURN_IF_ERROR(driver_.CheckServing());
  ASSIGN_OR_RETURN(const uint64_t version, tokens_.Redeem(caller.name, caller.token));
  MutexLock lock(mutex_);
  const auto found = slots_.find({version, caller.name});
  if (found == slots_.end()) return std::nullopt;
  UploadStream stream(found->second, nullptr);
  lock.Unlock();
  if (!stream.TakeOver(update_id)) return std::nullopt;
  return stream;
}

UploadGate::~UploadGate() {
  for (const auto& entry : slots_) {
    UploadStream::Slot& slot = *entry.second;
    const MutexLock lock(slot.mutex);
    if (slot.upload != nullptr) slot.upload->LeaveForNextRun();
  }
}

Result<std::shared_ptr<Upload>> UploadGate::AdmitUpdate(const Caller& client, uint64_t version,
                                                        UploadRequest request) {
  const std::shared_ptr<const OpenRound> round = current_.Get();
  const bool evaluates = round->is_evaluation() && round->version == version;
  ASSIGN_OR_RETURN(const Capabilities able, Capabilities::Parse(AsBytes(client.capabilities)));
  ASSIGN_OR_RETURN(auto terms, downloads_.TermsFor(client.capabilities, evaluates || !able.trains));
  if (!std::isfinite(request.clip_vote)) return InvalidArgument("expected a finite clip vote");
  Participant from{.name = client.name,
                   .update_id = request.update_id,
                   .report = std::move(request.report),
                   .certificate = client.certificate,
                   .clip_vote = std::clamp(request.clip_vote, -1e9, 1e9),
                   .masked = MaskedPart{version, std::move(request.masked_tallies)}};
  if (request.sent_share > 0 && request.sent_share <= 1) from.sent_share = request.sent_share;
  ASSIGN_OR_RETURN(UploadTarget target,
                   modes_.OfTasks(*round, version).Receive(*round, version, from));
  return std::make_shared<Upload>(*this, std::move(target), std::move(terms), version,
                                  request.manifest_id, std::move(from));
}

// Relays may share a credential, so a sum goes by its relay's instance.
std::shared_ptr<Upload> UploadGate::AdmitSum(const Caller& relay, uint64_t assignment,
                                             uint64_t instance) {
  std::shared_ptr<const Manifest> manifest = relays_.SumManifest(assignment, instance);
  // A sum that is no longer due finds no round, and is told that it is too late.
  const uint64_t version = manifest != nullptr ? assignment : 1;
  if (manifest == nullptr) manifest = std::make_shared<const Manifest>();
  return std::make_shared<Upload>(
      *this, UploadTarget{&relays_.sums_scheduler(), std::move(manifest)}, nullptr, version, 0,
      Participant{.name = fmt::format("{} {}", relay.name, IdText(instance)),
                  .update_id = instance});
}

// A refusal goes into the round's record, and a failing disk holds the round's tasks back.
UploadStep Upload::Noting(UploadStep step) {
  const Status& status = step.status();
  if (step.ok() && *step) RETURN_IF_ERROR(gate_.driver_.Confirm());
  if (status.code() == StatusCode::kIoError || status.code() == StatusCode::kNotFound) {
    scheduler_.Hold(version_, Scheduler::Trouble::WithDisk(status, bytes_taken_));
  } else if (!status.ok() && status.code() != StatusCode::kUnavailable) {
    scheduler_.NoteAbsence(version_, {participant_.name, "refused", status.message()});
  }
  return step;
}

UploadStep Upload::Open() {
  const auto placement = scheduler_.Consider(version_, participant_.name, participant_.update_id);
  if (UploadStep step = Judge(placement); !step.ok() || *step) return step;
  if (spool_) return StoreIfWhole();
  if (target_.has_frames && target_.manifest == nullptr && manifest_id_ != terms_->manifest_id)
    return Verdict::kOutdated;
  participant_.task_round = placement->task_round;
  RETURN_IF_ERROR(CheckReport(participant_.report));
  RETURN_IF_ERROR(StartFile());
  return StoreIfWhole();
}

// It starts with what an earlier run of the server had received.
Status Upload::StartFile() {
  Store& store = gate_.store_;
  ASSIGN_OR_RETURN(SpoolWriter spool,
                   SpoolWriter::Create(store.epoch_folder(), participant_,
                                       target_.has_frames ? &store.spare_files() : nullptr));
  const UploadKey key = UploadKey::Of(version_, participant_.name, update_id(), manifest_id_);
  bookmark_.emplace(spool_.emplace(std::move(spool)).draft().file().path(), key);
  const Mapping earlier = store.unfinished_uploads().Take(key);
  for (ByteView rest = earlier.bytes; !rest.empty();) {
    const ByteView frame = WholeRecordsWithin(rest, kMaxFrameBytes);
    if (frame.empty()) break;
    RETURN_IF_ERROR(Append(frame));
    rest = rest.subspan(frame.size());
  }
  return {};
}

UploadStep Upload::Take(ByteView frame) {
  if (!scheduler_.Renew(version_, participant_.name)) {
    return Judge(scheduler_.Consider(version_, participant_.name, participant_.update_id));
  }
  if (frame.size() > kMaxFrameBytes) {
    return InvalidArgument("a frame may have {} bytes, got {}", kMaxFrameBytes, frame.size());
  }
  CountTraffic({.up = frame.size()});
  RETURN_IF_ERROR(Append(frame));
  return StoreIfWhole();
}

Status Upload::Append(ByteView frame) {
  for (ByteView rest = frame; !rest.empty();) {
    const size_t before = rest.size();
    ASSIGN_OR_RETURN(const ChunkRecord record, TakeRecord(rest));
    RETURN_IF_ERROR(Verify(record));
    bookmark_.value().Add(record);
    bytes_by_tensor_[record.tensor] += before - rest.size();
  }
  gate_.telemetry_.instruments().CountRecords(Flow::kUp, frame);
  bytes_taken_ += frame.size();
  RETURN_IF_ERROR(spool_.value().Append(frame));
  if (!order_.done()) bookmark_.value().Write(bytes_taken_);
  return {};
}

// A client that has moved may have left this very update with a relay, which can still get it into
// the round. So with relays a refusal is final only once the round is committed.
UploadStep Upload::Judge(const std::optional<Scheduler::Placement>& placement) const {
  if (!placement) {  // The round is history.
    ASSIGN_OR_RETURN(const std::optional<uint64_t> update_id,
                     gate_.driver_.FindUpdate(version_, participant_.name));
    return VerdictFromHistory(update_id, participant_.update_id);
  }
  switch (placement->disposition) {
    case Round::Disposition::kWanted:
      return std::nullopt;
    case Round::Disposition::kAccepted:
      return Verdict::kAccepted;
    case Round::Disposition::kProvisional:
      return Verdict::kProvisional;
    case Round::Disposition::kDuplicate:
      return placement->is_provisional ? Verdict::kProvisional : Verdict::kDuplicate;
    case Round::Disposition::kTooLate:
      if (terms_ == nullptr || !gate_.relays_.is_in_use()) return Verdict::kTooLate;
      return Unavailable("the round has closed, and is not committed yet");
    case Round::Disposition::kUndecided:
      break;
  }
  const std::string trouble = scheduler_.trouble();
  return Unavailable("the server is waiting for {}",
                     trouble.empty() ? "its round to open, or its disk" : trouble);
}

Status Upload::Verify(const ChunkRecord& record) {
  RETURN_IF_ERROR(order_.Accept(record));
  const ManifestEntry& entry = manifest()[record.tensor];
  const Status valid = CheckValues(entry, record);
  if (valid.ok()) return {};
  return InvalidArgument("tensor {} ({}): {}", Quoted(entry.name), entry.type.ToString(),
                         valid.message());
}

UploadStep Upload::StoreIfWhole() {
  if (!order_.done()) return std::nullopt;
  RETURN_IF_ERROR(spool_.value().Seal());
  const auto placement =
      scheduler_.BeginStoring(version_, participant_.name, participant_.update_id);
  if (!placement || placement->disposition != Round::Disposition::kWanted) return Judge(placement);

  const Status stored = spool_.value().Publish(gate_.store_.SpoolFolder(placement->spool));
  if (stored.ok() && target_.has_frames) {
    CountTraffic({.uncompressed_up = UploadedBytes(gate_.store_.job().tensors)});
    if (terms_ != nullptr) gate_.downloads_.usage().NoteUpload(terms_, bytes_by_tensor_);
  }
  participant_.bytes = bytes_taken_;
  if (stored.ok()) gate_.driver_.NoteStored(version_, participant_);
  scheduler_.EndStoring(participant_.name, participant_.update_id, stored.ok());
  RETURN_IF_ERROR(stored);
  return placement->is_provisional ? Verdict::kProvisional : Verdict::kAccepted;
}

UploadStep UploadStream::Begin() {
  const MutexLock lock(slot_->mutex);
  if (slot_->upload == nullptr || !slot_->upload->IsSameUpdate(*fresh_)) {
    // A repeat of an earlier update gets its verdict, and must not displace the one under way.
    UploadStep verdict = fresh_->Begin();
    if (!verdict.ok() || *verdict) return verdict;
    progress_ = fresh_->progress();
    slot_->upload = std::move(fresh_);
    number_ = ++slot_->newest_stream;
    return std::nullopt;
  }
  number_ = ++slot_->newest_stream;
  progress_ = slot_->upload->progress();
  return DropIfOver(slot_->upload->Begin());
}

bool UploadStream::TakeOver(uint64_t update_id) {
  const MutexLock lock(slot_->mutex);
  if (slot_->upload == nullptr || slot_->upload->update_id() != update_id) return false;
  number_ = ++slot_->newest_stream;
  progress_ = slot_->upload->progress();
  return true;
}

UploadStep UploadStream::Add(ByteView frame) {
  const MutexLock lock(slot_->mutex);
  if (number_ != slot_->newest_stream || slot_->upload == nullptr) return TakenOver();
  UploadStep step = slot_->upload->Add(frame);
  progress_ = slot_->upload->progress();
  return DropIfOver(std::move(step));
}

Status UploadStream::Incomplete() {
  const MutexLock lock(slot_->mutex);
  if (number_ != slot_->newest_stream || slot_->upload == nullptr) return TakenOver();
  return std::exchange(slot_->upload, nullptr)->Incomplete();
}

UploadStep UploadStream::DropIfOver(UploadStep step) {
  const bool is_over =
      step.ok() ? step->has_value() : step.status().code() != StatusCode::kUnavailable;
  if (is_over) slot_->upload.reset();
  return step;
}

// Each broken upload holds a descriptor. Past their share of those they go, and start over if their
// clients return.
void UploadGate::DropIdle() {
  const size_t most_broken = FilesForUpdates() / 2;
  size_t broken = 0;
  std::erase_if(slots_, [&](const auto& entry) {
    if (entry.second.use_count() > 1) return false;  // A stream has it.
    UploadStream::Slot& slot = *entry.second;
    const MutexLock lock(slot.mutex);
    return slot.upload == nullptr || ++broken > most_broken;
  });
  next_sweep_at_ = slots_.size() + most_broken;
}

void UploadGate::KeepOnly(const std::set<uint64_t>& versions) {
  store_.unfinished_uploads().KeepOnly(versions);
  decltype(slots_) dropped;  // Their files are deleted once the lock is free.
  const MutexLock lock(mutex_);
  dropped.swap(slots_);
  next_sweep_at_ = 0;
  for (const auto& [key, slot] : dropped) {
    if (versions.contains(key.first)) slots_.emplace(key, slot);
  }
}

}  // namespace fedpress
