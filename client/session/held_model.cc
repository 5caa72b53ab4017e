#include "client/session/held_model.h"

#include <algorithm>
#include <set>

#include "client/session/app_weights.h"
#include "compression/chunking.h"
#include "core/errors.h"
#include "core/hash.h"
#include "core/text.h"

namespace fedpress::internal {
namespace {

constexpr const char* kManifestFile = "manifest";
constexpr const char* kModelFile = "model";

}  // namespace

HeldModel::HeldModel(const StateFolder& folder, const CodecRegistry& registry)
    : folder_(folder), registry_(registry), frozen_(folder), log_(folder) {
  const bool has_manifest = folder_.Load(kManifestFile, [this](StateReader& reader) {
    const uint64_t id = reader.Number();
    return UseManifest(id, AsBytes(reader.Text()));
  });
  if (!has_manifest) return;
  folder_.Load(kModelFile, [this](StateReader& reader) {
    const uint64_t version = reader.Number();
    patches_in_a_row_ = reader.Number();
    if (reader.status().ok()) version_ = version;
    return Status();
  });
}

void HeldModel::LoadValues() {
  if (manifest_id_ == 0) return;
  version_ = 0;
  tensors_ = std::vector<HeldTensor>(manifest_->begin(), manifest_->end());
  folder_.Load(kModelFile, [this](StateReader& reader) { return RestoreValues(reader); });
}

Status HeldModel::RestoreValues(StateReader& reader) {
  const uint64_t version = reader.Number();
  patches_in_a_row_ = reader.Number();
  for (size_t position = 0; position < tensors_.size(); ++position) {
    RETURN_IF_ERROR(Within(tensors_[position].RestoreValues(reader), "tensor {}",
                           Quoted((*manifest_)[position].name)));
  }
  RETURN_IF_ERROR(reader.status());
  version_ = version;
  patched_hash_ = HashOfPatchedTensors();
  VerifiedVersion();
  return {};
}

uint64_t HeldModel::VerifiedVersion() {
  // Each patch may round differently here than on the server, by half a last place. A fresh start
  // now and then keeps even that bounded.
  constexpr uint64_t kMostPatchesInARow = 4096;
  if (version_ != 0 && (patches_in_a_row_ >= kMostPatchesInARow ||
                        (patched_hash_ && HashOfPatchedTensors() != patched_hash_))) {
    version_ = 0;
  }
  return version_;
}

uint64_t HeldModel::HashOfPatchedTensors() const {
  uint64_t hash = 0;
  for (size_t position = 0; position < tensors_.size(); ++position) {
    if ((*manifest_)[position].patch) hash = Hash64(tensors_[position].values(), hash);
  }
  return hash;
}

Status HeldModel::CheckManifest(uint64_t id, ByteView bytes,
                                const std::function<Status(const Manifest&)>& check) const {
  if (id == manifest_id_) return check(*manifest_);
  ASSIGN_OR_RETURN(const Manifest offered, ParseManifest(bytes, registry_));
  return check(offered);
}

Status HeldModel::AdoptManifest(uint64_t id, ByteView bytes) {
  if (id == manifest_id_) return {};
  RETURN_IF_ERROR(UseManifest(id, bytes));
  folder_.Drop(kModelFile);
  log_.Drop();
  folder_.Save(kManifestFile, [&](StateWriter& writer) {
    writer.Number(id);
    writer.Bytes(bytes);
  });
  std::set<uint64_t> frozen_ids;
  for (const ManifestEntry& entry : *manifest_) frozen_ids.insert(entry.content_id);
  frozen_.KeepOnly(frozen_ids);
  return {};
}

// Drops the held values, since the codecs of another manifest would have given other ones.
Status HeldModel::UseManifest(uint64_t id, ByteView bytes) {
  ASSIGN_OR_RETURN(Manifest manifest, ParseManifest(bytes, registry_));
  transfer_.reset();
  manifest_ = std::make_unique<Manifest>(std::move(manifest));
  manifest_id_ = id;
  version_ = 0;
  tensors_ = std::vector<HeldTensor>(manifest_->begin(), manifest_->end());
  return {};
}

std::vector<uint32_t> HeldModel::MissingFrozen(const Model* weights) const {
  std::vector<uint32_t> missing;
  for (uint32_t position = 0; position < manifest_->size(); ++position) {
    const ManifestEntry& entry = (*manifest_)[position];
    if (entry.role == Role::kFrozen && entry.type.bytes() > 0 && !frozen_.Has(entry.content_id) &&
        (weights == nullptr || !TensorsOf(entry, *weights).empty())) {
      missing.push_back(position);
    }
  }
  return missing;
}

void HeldModel::Describe(const Model& weights, v1::DownloadRequest& request) {
  const std::vector<uint32_t> frozen = transfer_ ? transfer_->frozen : MissingFrozen(&weights);
  request.mutable_frozen_tensors()->Assign(frozen.begin(), frozen.end());
  request.set_held_version(transfer_ ? transfer_->base_version : version_);
  request.set_held_manifest_id(manifest_id_);
  request.set_resume_stream_id(transfer_ ? transfer_->stream_id : 0);
  request.set_resume_chunks(transfer_ ? transfer_->order.accepted() : 0);
  if (frozen.empty()) return;
  request.set_held_frozen_chunks(transfer_ ? transfer_->held_frozen_chunks
                                           : frozen_.HeldChunks(ContentIdOf(frozen.front())));
}

bool HeldModel::DropIfStale(const v1::DownloadRequest& request, const v1::DownloadHeader& header) {
  if (!transfer_ || transfer_->stream_id == header.stream_id() || request.frozen_tensors().empty())
    return false;
  const uint64_t first = ContentIdOf(request.frozen_tensors(0));
  if (!frozen_.Has(first) && frozen_.HeldChunks(first) == request.held_frozen_chunks())
    return false;
  DropTransfer();
  return true;
}

uint64_t HeldModel::BytesToFetch(uint64_t version, uint64_t bytes) const {
  uint64_t held = log_.BytesOf(version);
  if (version == version_) bytes = 0;
  for (const uint32_t position : MissingFrozen()) {
    bytes += (*manifest_)[position].download_bytes;
    held += frozen_.HeldBytes(ContentIdOf(position));
  }
  return bytes - std::min(bytes, held);
}

Status HeldModel::Begin(const v1::DownloadRequest& request, const v1::DownloadHeader& header) {
  const bool resumes = transfer_ && transfer_->stream_id == header.stream_id();
  if (header.skipped_chunks() != (resumes ? transfer_->order.accepted() : 0)) {
    DropTransfer();
    return Unavailable("the download did not resume where it stopped");
  }
  if (resumes) return {};
  DropTransfer();
  RETURN_IF_ERROR(StartTransfer(request, header));
  DownloadLog::Start start{.header = header};
  *start.request.mutable_frozen_tensors() = request.frozen_tensors();
  start.request.set_held_frozen_chunks(request.held_frozen_chunks());
  start.request.set_held_version(transfer_.value().base_version);
  log_.Begin(std::move(start));
  return {};
}

void HeldModel::DropTransfer() {
  transfer_.reset();
  log_.Drop();
}

Status HeldModel::StartTransfer(const v1::DownloadRequest& request,
                                const v1::DownloadHeader& header) {
  constexpr uint32_t kMostPatchesAtOnce = 65536;
  const std::vector<uint32_t> frozen(request.frozen_tensors().begin(),
                                     request.frozen_tensors().end());
  const uint32_t patches = header.patches();
  if (patches > kMostPatchesAtOnce || (version_ == 0 && (patches > 0 || header.unchanged()))) {
    return Unavailable("the download builds on a model that this client does not hold");
  }
  const uint32_t first_frozen = header.first_frozen_chunk();
  if (first_frozen > 0 && (frozen.empty() || frozen.front() >= manifest_->size() ||
                           first_frozen > request.held_frozen_chunks() ||
                           first_frozen >= ChunkCount((*manifest_)[frozen.front()].type)))
    return Unavailable("the download builds on frozen chunks that this client does not hold");
  std::vector<ChunkOrder::Run> runs;
  for (uint32_t position = 0; position < manifest_->size(); ++position) {
    const ManifestEntry& entry = (*manifest_)[position];
    if (entry.IsUploaded() ? header.unchanged() : !std::ranges::binary_search(frozen, position))
      continue;
    if (entry.patch && patches > 0) {
      runs.insert(runs.end(), patches, {position, entry.patch->info.id});
      continue;
    }
    runs.push_back({position, entry.download->info.id, /*may_be_uncompressed=*/true,
                    !frozen.empty() && position == frozen.front() ? first_frozen : 0});
  }
  transfer_ = Transfer{header.stream_id(),
                       header.version(),
                       version_,
                       patches,
                       frozen,
                       request.held_frozen_chunks(),
                       ChunkOrder(*manifest_, std::move(runs))};
  if (header.unchanged()) return {};
  version_ = 0;
  patches_in_a_row_ = patches == 0 ? 0 : patches_in_a_row_ + patches;
  ForgetHandOvers();
  return {};
}

// Patches are replayed onto the saved model, which is replaced only once a download is whole.
void HeldModel::RestoreDownload(uint64_t version) {
  if (transfer_) return;
  const auto begin = [&](const DownloadLog::Start& start) {
    const uint64_t base = start.request.held_version();
    if (start.header.version() != version || start.header.manifest_id() != manifest_id_ ||
        (version_ == version) != start.header.unchanged() || (base != 0 && base != version_))
      return false;
    // Damage to the unfinished frozen tensor may have taken chunks that the download leaves out.
    if (const uint32_t first = start.header.first_frozen_chunk(); first > 0) {
      const uint32_t position =
          start.request.frozen_tensors().empty() ? UINT32_MAX : start.request.frozen_tensors(0);
      if (position >= manifest_->size() || (!frozen_.Has(ContentIdOf(position)) &&
                                            frozen_.HeldChunks(ContentIdOf(position)) < first))
        return false;
    }
    version_ = base;
    return StartTransfer(start.request, start.header).ok();
  };
  log_.Replay(begin, std::bind_front(&HeldModel::Replay, this));
  if (!transfer_ && log_.is_open()) log_.Drop();
}

// A frame is taken whole or not at all, so that the log can go on after it.
bool HeldModel::Replay(ByteView frame) {
  std::vector<ChunkRecord> records;
  while (!frame.empty()) {
    const Result<ChunkRecord> record = TakeRecord(frame);
    if (!record.ok()) return false;
    if (IsFrozen(*record) && !frozen_.Has(ContentIdOf(record->tensor)) &&
        record->index >= frozen_.HeldChunks(ContentIdOf(record->tensor)))
      return false;
    records.push_back(*record);
  }
  const bool is_taken = std::ranges::all_of(records, [this](const ChunkRecord& record) {
    return (IsFrozen(record) ? transfer_.value().order.Accept(record) : TakeChunk(record, {})).ok();
  });
  if (!is_taken) transfer_.reset();
  return is_taken;
}

bool HeldModel::IsFrozen(const ChunkRecord& record) const {
  return record.tensor < manifest_->size() && !(*manifest_)[record.tensor].IsUploaded();
}

Status HeldModel::Take(ByteView frame) {
  std::string logged;
  if (log_.is_open()) logged.reserve(frame.size());
  while (!frame.empty()) {
    const ByteView before = frame;
    const Result<ChunkRecord> record = TakeRecord(frame);
    const ByteView bytes = before.first(before.size() - frame.size());
    if (Status taken = record.ok() ? TakeChunk(*record, bytes) : record.status(); !taken.ok()) {
      // Resuming would meet the same bytes. With no version held, the next download is a full one.
      const bool was_patching = transfer_.value().patches > 0;
      DropTransfer();
      return was_patching ? Unavailable("a patch is damaged: {}", taken.message()) : taken;
    }
    // A frozen tensor is on disk already, so the log has only its place.
    if (log_.is_open())
      logged +=
          AsText(IsFrozen(*record) ? SerializeRecord({record->tensor, record->index, record->codec})
                                   : bytes);
  }
  log_.Add(AsBytes(logged));
  return {};
}

Status HeldModel::TakeChunk(const ChunkRecord& record, ByteView bytes) {
  RETURN_IF_ERROR(transfer_.value().order.Accept(record));
  const ManifestEntry& entry = (*manifest_)[record.tensor];
  Status taken;
  if (!entry.IsUploaded()) {
    taken = frozen_.Add(entry.content_id, record.index, ChunkCount(entry.type), bytes);
  } else if (entry.patch && transfer_->patches > 0) {
    taken = tensors_[record.tensor].TakePatch(record);
  } else {
    taken = tensors_[record.tensor].TakeValues(record);
  }
  return taken.ok() ? taken : Within(taken, "tensor {}", Quoted(entry.name));
}

Status HeldModel::End() {
  if (!transfer_) return DataLoss("the download has no header");
  RETURN_IF_ERROR(transfer_->order.CheckDone());
  const uint64_t before = std::exchange(version_, transfer_->version);
  if (version_ != before) SaveValues();
  DropTransfer();
  return {};
}

void HeldModel::SaveValues() {
  patched_hash_ = HashOfPatchedTensors();
  folder_.Save(kModelFile, [this](StateWriter& writer) {
    writer.Number(version_);
    writer.Number(patches_in_a_row_);
    for (const HeldTensor& held : tensors_) held.SaveValues(writer);
  });
}

Status HeldModel::HandOver(Model& weights) {
  for (size_t position = 0; position < tensors_.size(); ++position) {
    const ManifestEntry& entry = (*manifest_)[position];
    for (Tensor* tensor : TensorsOf(entry, weights)) {
      if (entry.role == Role::kFrozen) RETURN_IF_ERROR(HandOverFrozen(entry, *tensor));
      if (entry.IsUploaded()) tensors_[position].HandOver(*tensor);
    }
  }
  return {};
}

Status HeldModel::HandOverFrozen(const ManifestEntry& entry, Tensor& tensor) {
  const DType dtype = tensor.type().dtype();
  const uint32_t chunks = ChunkCount(entry.type);
  uint32_t next = 0;
  if (chunks == 0) return {};
  return frozen_.Read(entry.content_id, [&](ByteView bytes) -> Status {
    if (bytes.empty()) return next == chunks ? Status() : DataLoss("it is cut short");
    ASSIGN_OR_RETURN(const ChunkRecord record, TakeRecord(bytes));
    if (record.index != next++ || record.index >= chunks)
      return DataLoss("a chunk is out of place");
    const CodecSpec& spec = entry.DownloadSpec(record.codec);
    const Chunk chunk = CodedChunkAt(entry.type, record.index, spec.info);
    thread_local Buffer aligned;  // The app's own memory may not be aligned.
    RETURN_IF_ERROR(
        spec.codec->Decode(chunk, record.payload, aligned.Reset(chunk.decoded_bytes())));
    Convert(chunk.dtype, aligned.bytes(), dtype, Slice(tensor.bytes(), dtype, chunk));
    return {};
  });
}

uint64_t HeldModel::SavedBytes() const {
  uint64_t saved = 0;
  for (const HeldTensor& held : tensors_) saved += held.SavedBytes();
  return saved;
}

void HeldModel::ForgetHandOvers() {
  for (HeldTensor& held : tensors_) held.set_handed_as("");
}

void HeldModel::SaveHandOvers(StateWriter& writer) const {
  writer.Number(version_);
  for (const HeldTensor& held : tensors_) writer.Text(held.handed_as());
}

bool HeldModel::RestoreHandOvers(StateReader& reader) {
  if (reader.Number() != version_ || version_ == 0) return false;
  bool all_handed = true;
  for (size_t position = 0; position < tensors_.size(); ++position) {
    tensors_[position].set_handed_as(reader.Text());
    all_handed = all_handed &&
                 (!(*manifest_)[position].IsUploaded() || !tensors_[position].handed_as().empty());
  }
  return all_handed;
}

}  // namespace fedpress::internal
