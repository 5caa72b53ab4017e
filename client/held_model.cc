#include "client/held_model.h"

#include <algorithm>

#include "compression/chunking.h"
#include "core/errors.h"
#include "core/hash.h"
#include "core/text.h"

namespace fedpress::internal {

uint64_t HeldModel::VerifiedVersion() {
  // Each patch may round differently here than on the server, by half a last place. A fresh start
  // now and then keeps even that bounded.
  constexpr uint64_t kMostPatchesInARow = 4096;
  if (version_ != 0 &&
      (patches_in_a_row_ >= kMostPatchesInARow || HashOfPatchedTensors() != patched_hash_))
    version_ = 0;
  return version_;
}

uint64_t HeldModel::HashOfPatchedTensors() const {
  uint64_t hash = 0;
  for (const ManifestEntry& entry : *manifest_) {
    if (entry.patch) hash = Hash64(tensors_.at(entry.name).values.bytes(), hash);
  }
  return hash;
}

Status HeldModel::AdoptManifest(uint64_t id, ByteView bytes, const CodecRegistry& registry) {
  if (id == manifest_id_) return {};
  ASSIGN_OR_RETURN(Manifest manifest, ParseManifest(bytes, registry));
  transfer_.reset();
  manifest_ = std::make_unique<Manifest>(std::move(manifest));
  manifest_id_ = id;

  std::map<std::string, Held> kept;
  for (const ManifestEntry& entry : *manifest_) {
    if (entry.role != Role::kLocal) kept[entry.name] = std::move(tensors_[entry.name]);
  }
  tensors_ = std::move(kept);
  return {};
}

std::vector<uint32_t> HeldModel::MissingFrozen() const {
  std::vector<uint32_t> missing;
  for (uint32_t position = 0; position < manifest_->size(); ++position) {
    const ManifestEntry& entry = (*manifest_)[position];
    if (entry.role == Role::kFrozen && tensors_.at(entry.name).content_id != entry.content_id) {
      missing.push_back(position);
    }
  }
  return missing;
}

void HeldModel::Describe(v1::DownloadRequest& request) const {
  const std::vector<uint32_t> frozen = MissingFrozen();
  request.mutable_frozen_tensors()->Assign(frozen.begin(), frozen.end());
  request.set_held_version(transfer_ ? transfer_->base_version : version_);
  request.set_held_manifest_id(manifest_id_);
  request.set_resume_stream_id(transfer_ ? transfer_->stream_id : 0);
  request.set_resume_chunks(transfer_ ? transfer_->order.accepted() : 0);
}

Status HeldModel::Begin(const v1::DownloadRequest& request, const v1::DownloadHeader& header) {
  constexpr uint32_t kMostPatchesAtOnce = 65536;
  const bool resumes = transfer_ && transfer_->stream_id == header.stream_id();
  if (header.skipped_chunks() != (resumes ? transfer_->order.accepted() : 0)) {
    transfer_.reset();
    return Unavailable("the download did not resume where it stopped");
  }
  if (resumes) return {};

  const std::vector<uint32_t> frozen(request.frozen_tensors().begin(),
                                     request.frozen_tensors().end());
  const uint32_t patches = header.patches();
  if (patches > kMostPatchesAtOnce || (version_ == 0 && (patches > 0 || header.unchanged()))) {
    return DataLoss("the download builds on a model that this client does not hold");
  }
  std::vector<ChunkOrder::Run> runs;
  for (uint32_t position = 0; position < manifest_->size(); ++position) {
    const ManifestEntry& entry = (*manifest_)[position];
    if (entry.IsUploaded() ? header.unchanged() : !std::ranges::binary_search(frozen, position))
      continue;
    if (entry.patch && patches > 0) {
      runs.insert(runs.end(), patches, {position, entry.patch->info.id});
      continue;
    }
    Held& held = tensors_.at(entry.name);
    held.values.Reset(entry.MasterType().bytes());
    held.content_id = 0;
    runs.push_back({position, entry.download.info.id, /*may_be_uncompressed=*/true});
  }
  transfer_ = Transfer{header.stream_id(),
                       header.version(),
                       version_,
                       patches,
                       frozen,
                       ChunkOrder(*manifest_, std::move(runs))};
  if (header.unchanged()) return {};
  version_ = 0;
  patches_in_a_row_ = patches == 0 ? 0 : patches_in_a_row_ + patches;
  return {};
}

Status HeldModel::Take(ByteView frame) {
  while (!frame.empty()) {
    ASSIGN_OR_RETURN(const ChunkRecord record, TakeRecord(frame));
    RETURN_IF_ERROR(transfer_.value().order.Accept(record));
    const ManifestEntry& entry = (*manifest_)[record.tensor];
    const TensorType master = entry.MasterType();
    const bool is_patch = entry.patch && transfer_->patches > 0;
    const CodecSpec& agreed = is_patch ? *entry.patch : entry.download;
    const CodecSpec& spec = record.codec == agreed.info.id ? agreed : NoCompression();
    const Chunk chunk = CodedChunkAt(is_patch ? master : entry.type, record.index, spec.info);
    const MutableBytes values =
        Slice(tensors_.at(entry.name).values.bytes(), master.dtype(), chunk);
    const Status taken = (is_patch ? ApplyPatchChunk : DecodeChunk)(
        *spec.codec, chunk, record.payload, master.dtype(), values);
    if (!taken.ok()) {
      transfer_.reset();
      return Within(taken, "tensor {}", Quoted(entry.name));
    }
  }
  return {};
}

Status HeldModel::End() {
  if (!transfer_) return DataLoss("the download has no header");
  RETURN_IF_ERROR(transfer_->order.CheckDone());
  for (const uint32_t position : transfer_->frozen) {
    const ManifestEntry& entry = (*manifest_)[position];
    tensors_.at(entry.name).content_id = entry.content_id;
  }
  version_ = transfer_->version;
  patched_hash_ = HashOfPatchedTensors();
  for (auto& [name, held] : tensors_) held.handed_as.clear();
  transfer_.reset();
  return {};
}

void HeldModel::HandOver(Model& weights) {
  for (const ManifestEntry& entry : *manifest_) {
    const auto found = weights.tensors.find(entry.name);
    if (found == weights.tensors.end() || entry.role == Role::kLocal) continue;
    Held& held = tensors_.at(entry.name);
    const DType dtype = found->second.type().dtype();
    held.handed_as.push_back(dtype);
    Convert(entry.MasterType().dtype(), held.values.bytes(), dtype, found->second.bytes());
  }
}

void HeldModel::Handed(const ManifestEntry& entry, DType app_dtype, const Chunk& chunk,
                       MutableBytes out) const {
  const Held& held = tensors_.at(entry.name);
  const DType handed =
      std::ranges::count(held.handed_as, app_dtype) > 0 ? app_dtype : held.handed_as.back();
  const ByteView values = Slice(held.values.bytes(), chunk.dtype, chunk);
  if (SizeOf(handed) >= SizeOf(chunk.dtype)) return Convert(chunk.dtype, values, chunk.dtype, out);
  thread_local Buffer rounded;
  Convert(chunk.dtype, values, handed, rounded.Reset(chunk.count * SizeOf(handed)));
  Convert(handed, rounded.bytes(), chunk.dtype, out);
}

}  // namespace fedpress::internal
