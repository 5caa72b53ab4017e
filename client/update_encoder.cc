#include "client/update_encoder.h"

#include "core/errors.h"
#include "core/hash.h"
#include "core/text.h"

namespace fedpress::internal {

Status UpdateEncoder::Encode(const HeldModel& base, const Model& trained, uint64_t seed,
                             const std::stop_token& stop) {
  frames_used_ = 0;
  const Manifest& manifest = base.manifest();
  for (uint32_t position = 0; position < manifest.size(); ++position) {
    if (stop.stop_requested()) return Cancelled("the client was cancelled");
    const ManifestEntry& entry = manifest[position];
    if (!entry.IsUploaded() || entry.type.bytes() == 0) continue;
    const Tensor& tensor = trained.tensors.find(entry.name)->second;
    const Status encoded = entry.role == Role::kTrainable
                               ? EncodeTrainable(position, base, tensor, Hash64(entry.name, seed))
                               : EncodeBuffer(position, entry, tensor);
    if (!encoded.ok())
      return InvalidArgument("tensor {}: {}", Quoted(entry.name), encoded.message());
  }
  return {};
}

Status UpdateEncoder::EncodeTrainable(uint32_t position, const HeldModel& base,
                                      const Tensor& trained, uint64_t seed) {
  const ManifestEntry& entry = base.manifest()[position];
  const CodecSpec& spec = entry.upload;
  const TensorType type = entry.MasterType();
  const DType dtype = type.dtype();
  const DType app_dtype = trained.type().dtype();
  Feedback& feedback = feedback_[entry.name];
  const ByteView residual = feedback.committed.residual.bytes();

  // With error feedback, the difference is computed in the memory where the next residual will be.
  feedback.pending.residual.Reset(spec.NeedsErrorFeedback() ? type.bytes() : 0);
  const MutableBytes difference =
      spec.NeedsErrorFeedback() ? feedback.pending.residual.bytes() : scratch_.Reset(type.bytes());
  thread_local Buffer other;
  for (uint32_t index = 0; index < ChunkCount(type); ++index) {
    const Chunk chunk = ChunkAt(type, index);
    const ByteView values = Slice(trained.bytes(), app_dtype, chunk);
    const MutableBytes part = Slice(difference, dtype, chunk);
    RETURN_IF_ERROR(CheckFinite(app_dtype, values, entry.type.dtype()));
    Convert(app_dtype, values, dtype, part);
    base.Handed(entry, app_dtype, chunk, other.Reset(part.size()));
    Subtract(dtype, part, other.bytes());
    if (!residual.empty()) Add(dtype, part, Slice(residual, dtype, chunk));
  }

  feedback.pending.state = feedback.committed.state;
  ASSIGN_OR_RETURN(
      const TensorEncoder encoder,
      TensorEncoder::Plan(spec, {type, dtype, difference, seed, &feedback.pending.state}));
  for (uint32_t index = 0; index < encoder.chunk_count(); ++index) {
    ASSIGN_OR_RETURN(const ByteView payload, encoder.Encode(index));
    Append({position, index, spec.info.id, payload});
    if (!spec.NeedsErrorFeedback()) continue;
    const MutableBytes part = Slice(difference, dtype, encoder.chunk(index));
    RETURN_IF_ERROR(
        DecodeChunk(*spec.codec, encoder.chunk(index), payload, dtype, other.Reset(part.size())));
    Subtract(dtype, part, other.bytes());
    ClampMagnitude(dtype, part, encoder.plan().ResidualLimit());
  }
  return {};
}

Status UpdateEncoder::EncodeBuffer(uint32_t position, const ManifestEntry& entry,
                                   const Tensor& trained) {
  const DType dtype = entry.type.dtype();
  RETURN_IF_ERROR(CheckFinite(trained.type().dtype(), trained.bytes(), dtype));
  Convert(trained.type().dtype(), trained.bytes(), dtype, scratch_.Reset(entry.type.bytes()));
  ASSIGN_OR_RETURN(const TensorEncoder encoder,
                   TensorEncoder::Plan(entry.upload, {entry.type, dtype, scratch_.bytes()}));
  for (uint32_t index = 0; index < encoder.chunk_count(); ++index) {
    ASSIGN_OR_RETURN(const ByteView payload, encoder.Encode(index));
    Append({position, index, entry.upload.info.id, payload});
  }
  return {};
}

void UpdateEncoder::Append(const ChunkRecord& record) {
  const ByteView bytes = SerializeRecord(record);
  if (frames_used_ == 0 || frames_[frames_used_ - 1].size() + bytes.size() > kMaxFrameBytes) {
    if (frames_used_ == frames_.size()) frames_.emplace_back();
    frames_[frames_used_++].clear();
  }
  frames_[frames_used_ - 1].append(AsText(bytes));
}

void UpdateEncoder::Commit() {
  for (auto& [name, feedback] : feedback_) std::swap(feedback.committed, feedback.pending);
}

}  // namespace fedpress::internal
