#include "client/held_model.h"

#include <algorithm>

#include "compression/chunking.h"
#include "core/errors.h"
#include "core/text.h"

namespace fedpress::internal {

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
  request.set_held_version(version_);
  request.set_held_manifest_id(manifest_id_);
  request.set_resume_stream_id(transfer_ ? transfer_->stream_id : 0);
  request.set_resume_chunks(transfer_ ? transfer_->order.accepted() : 0);
}

Status HeldModel::Begin(const v1::DownloadRequest& request, const v1::DownloadHeader& header) {
  const bool resumes = transfer_ && transfer_->stream_id == header.stream_id();
  if (header.skipped_chunks() != (resumes ? transfer_->order.accepted() : 0)) {
    transfer_.reset();
    return Unavailable("the download did not resume where it stopped");
  }
  if (resumes) return {};

  const std::vector<uint32_t> frozen(request.frozen_tensors().begin(),
                                     request.frozen_tensors().end());
  const bool is_new = header.version() != version_;
  std::vector<ChunkOrder::Run> runs;
  for (uint32_t position = 0; position < manifest_->size(); ++position) {
    const ManifestEntry& entry = (*manifest_)[position];
    if (entry.IsUploaded() ? !is_new : !std::ranges::binary_search(frozen, position)) continue;
    Held& held = tensors_.at(entry.name);
    held.values.Reset(entry.MasterType().bytes());
    held.content_id = 0;
    runs.push_back({position, entry.download.info.id});
  }
  transfer_ = Transfer{header.stream_id(), header.version(), frozen,
                       ChunkOrder(*manifest_, std::move(runs))};
  if (is_new) version_ = 0;
  return {};
}

Status HeldModel::Take(ByteView frame) {
  while (!frame.empty()) {
    ASSIGN_OR_RETURN(const ChunkRecord record, TakeRecord(frame));
    RETURN_IF_ERROR(transfer_.value().order.Accept(record));
    const ManifestEntry& entry = (*manifest_)[record.tensor];
    const Chunk chunk = CodedChunkAt(entry.type, record.index, entry.download.info);
    const DType dtype = entry.MasterType().dtype();
    const Status decoded = DecodeChunk(*entry.download.codec, chunk, record.payload, dtype,
                                       Slice(tensors_.at(entry.name).values.bytes(), dtype, chunk));
    if (!decoded.ok()) {
      transfer_.reset();
      return Within(decoded, "tensor {}", Quoted(entry.name));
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
  transfer_.reset();
  return {};
}

void HeldModel::HandOver(Model& weights) {
  for (const ManifestEntry& entry : *manifest_) {
    const auto found = weights.tensors.find(entry.name);
    if (found == weights.tensors.end() || entry.role == Role::kLocal) continue;
    Held& held = tensors_.at(entry.name);
    held.handed_as = found->second.type().dtype();
    Convert(entry.MasterType().dtype(), held.values.bytes(), held.handed_as, found->second.bytes());
  }
}

void HeldModel::Handed(const ManifestEntry& entry, const Chunk& chunk, MutableBytes out) const {
  const Held& held = tensors_.at(entry.name);
  const ByteView values = Slice(held.values.bytes(), chunk.dtype, chunk);
  if (held.handed_as == chunk.dtype) return Convert(chunk.dtype, values, chunk.dtype, out);
  thread_local Buffer rounded;
  Convert(chunk.dtype, values, held.handed_as, rounded.Reset(chunk.count * SizeOf(held.handed_as)));
  Convert(held.handed_as, rounded.bytes(), chunk.dtype, out);
}

}  // namespace fedpress::internal
