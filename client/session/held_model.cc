#include "client/session/held_model.h"

#include <tuple>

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

HeldModel::HeldModel(const StateFolder& folder, FrozenCache& frozen, const CodecRegistry& registry)
    : folder_(folder), registry_(registry), frozen_(frozen), log_(folder) {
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
  ForgetValues();
  folder_.Load(kModelFile, [this](StateReader& reader) { return RestoreValues(reader); });
}

Status HeldModel::RestoreValues(StateReader& reader) {
  const uint64_t version = reader.Number();
  patches_in_a_row_ = reader.Number();
  const bool has_records = reader.format() == StateFormat::kChunks;
  if (has_records) RETURN_IF_ERROR(RestoreRecords(reader));
  for (size_t position = 0; position < tensors_.size(); ++position) {
    HeldTensor& held = tensors_[position];
    RETURN_IF_ERROR(
        Within(has_records ? held.RestoreValues(reader) : held.RestoreFromFirstFormat(reader),
               "tensor {}", Quoted((*manifest_)[position].name)));
  }
  RETURN_IF_ERROR(reader.status());
  version_ = version;
  patched_hash_ = HashOfPatchedTensors();
  return {};
}

// The file is the log of the download that brought the model.
Status HeldModel::RestoreRecords(StateReader& reader) {
  reader.Text();  // The request.
  v1::DownloadHeader header;
  drift_ = header.ParseFromString(reader.Text()) ? header.drift() : 0;
  for (Buffer field;;) {
    const FieldPlace place = reader.next();
    reader.Bytes(field);
    ByteView bytes = field.bytes();
    if (bytes.empty()) return {};
    ASSIGN_OR_RETURN(const ChunkRecord record, TakeRecord(bytes));
    if (record.tensor >= tensors_.size()) return DataLoss("a chunk is out of place");
    const ManifestEntry& entry = (*manifest_)[record.tensor];
    if (entry.IsUploaded() && !entry.patch)
      RETURN_IF_ERROR(tensors_[record.tensor].TakeValues(record, place));
  }
}

void HeldModel::ForgetValues() {
  version_ = 0;
  tensors_ = std::vector<HeldTensor>(manifest_->begin(), manifest_->end());
}

bool HeldModel::DropIfDamaged() {
  for (const HeldTensor& held : tensors_) {
    if (const Status read = held.Verify(); !read.ok()) {
      DropDamaged(read);
      return true;
    }
  }
  return false;
}

void HeldModel::DropDamaged(const Status& why) {
  ForgetValues();
  if (folder_.enabled()) folder_.WarnOfDamage(folder_.PathOf(kModelFile), why);
}

void HeldModel::DropIfDueForFreshStart() {
  if (patches_in_a_row_ >= kMostPatchesInARow) version_ = 0;
}

uint64_t HeldModel::VerifiedVersion() {
  DropIfDueForFreshStart();
  if (version_ != 0 && patched_hash_ && HashOfPatchedTensors() != patched_hash_) version_ = 0;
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
  DropUnusedFrozen();
  return {};
}

// The other jobs of a state folder may be from an earlier run, and share its frozen tensors.
void HeldModel::DropUnusedFrozen() {
  for (const uint64_t job_id : folder_.other_jobs()) {
    if (!folder_.enabled()) break;
    std::ignore = ReadStateFile(folder_.FolderOf(job_id) / kManifestFile, [&](StateReader& reader) {
      reader.Number();
      const Result<Manifest> other = ParseManifest(AsBytes(reader.Text()), registry_);
      if (other.ok()) frozen_.NoteUse(job_id, *other);
      return other.status();
    });
  }
  frozen_.NoteUse(folder_.job_id(), *manifest_);
  frozen_.DropUnused();
}

// Drops the held values, since the codecs of another manifest would have given other ones.
Status HeldModel::UseManifest(uint64_t id, ByteView bytes) {
  ASSIGN_OR_RETURN(Manifest manifest, ParseManifest(bytes, registry_));
  transfer_.reset();
  manifest_ = std::make_unique<Manifest>(std::move(manifest));
  manifest_id_ = id;
  ForgetValues();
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

Status HeldModel::AdoptFrozen(std::span<const ByteView> values) {
  for (const uint32_t position : MissingFrozen()) {
    const TensorType& type = (*manifest_)[position].type;
    for (uint32_t index = 0; index < ChunkCount(type); ++index) {
      const ChunkRecord record{position, index, NoCompression().info.id,
                               Slice(values[position], type.dtype(), ChunkAt(type, index))};
      RETURN_IF_ERROR(
          frozen_.Add(ContentIdOf(position), index, ChunkCount(type), SerializeRecord(record)));
    }
  }
  return {};
}

// Nothing is saved, since a later run can read the app's file again.
void HeldModel::AdoptPatched(uint64_t id, std::span<const ByteView> values) {
  transfer_.reset();
  for (size_t position = 0; position < tensors_.size(); ++position) {
    if ((*manifest_)[position].patch) tensors_[position].Adopt(values[position]);
  }
  version_ = shipped_id_ = id;
  patches_in_a_row_ = 0;
  drift_ = 0;
  patched_hash_ = HashOfPatchedTensors();
}

void HeldModel::SaveValues() {
  patched_hash_ = HashOfPatchedTensors();
  log_.KeepAs(kModelFile, [this](StateWriter& writer) {
    for (const HeldTensor& held : tensors_) held.SaveValues(writer);
  });
}

Status HeldModel::HandOver(Model& weights,
                           const std::function<HeadStart(const ManifestEntry&)>& head_start) {
  for (size_t position = 0; position < tensors_.size(); ++position) {
    const ManifestEntry& entry = (*manifest_)[position];
    for (Tensor* tensor : TensorsOf(entry, weights)) {
      if (entry.role == Role::kFrozen) RETURN_IF_ERROR(HandOverFrozen(entry, *tensor));
      if (!entry.IsUploaded()) continue;
      Status handed = Within(tensors_[position].HandOver(*tensor, head_start(entry)), "tensor {}",
                             Quoted(entry.name));
      if (handed.ok()) continue;
      DropDamaged(handed);
      return handed;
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

std::optional<Tensor> HeldModel::FrozenLike(const TensorSlot& slot, uint32_t position) {
  if (slot.role != Role::kFrozen || position >= manifest_->size()) return std::nullopt;
  const ManifestEntry& entry = (*manifest_)[position];
  if (slot != entry || !entry.download->info.lossless || !frozen_.Has(entry.content_id))
    return std::nullopt;
  Tensor values(entry.type);
  if (!HandOverFrozen(entry, values).ok()) return std::nullopt;
  return values;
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
  if (reader.Number() != version_ || version() == 0) return false;
  bool all_handed = true;
  for (size_t position = 0; position < tensors_.size(); ++position) {
    tensors_[position].set_handed_as(reader.Text());
    all_handed = all_handed &&
                 (!(*manifest_)[position].IsUploaded() || !tensors_[position].handed_as().empty());
  }
  return all_handed;
}

}  // namespace fedpress::internal
