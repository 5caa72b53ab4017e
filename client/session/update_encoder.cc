#include "client/session/update_encoder.h"

#include <malloc.h>

#include <algorithm>

#include "client/session/app_weights.h"
#include "core/errors.h"
#include "core/hash.h"
#include "core/text.h"

namespace fedpress::internal {
namespace {

// The SDK's memory budget is three copies of the model (held values, residual and update) and 16
// MiB. Encoded records and the transport's read-ahead share those 16 MiB, and whatever the held
// model saves by staying quantized.
uint64_t RoomForRecords(const HeldModel& base) { return (4 << 20) + base.SavedBytes() / 3; }
uint64_t RoomForDownload(const HeldModel& base) { return (12 << 20) + base.SavedBytes() / 2; }

// In the residuals' file, an entry named by this and a tensor's name says which codec owns that
// tensor's state. The byte is not UTF-8, so it begins no real name, and older SDKs ignore the
// entry.
constexpr std::string_view kOwnerPrefix = "\xff";

// Plug-ins choose their own ids, so one id may stand for another codec after a restart.
std::string OwnerName(const CodecSpec& spec) {
  return fmt::format("{} {}", spec.info.id, spec.info.name);
}

// A transport may read far ahead in a fast download, and glibc keeps that memory once it is freed.
// It must go back to the system before the update is allocated, or the budget would be exceeded.
void ReturnFreeMemory() {
#ifdef __GLIBC__
  ::malloc_trim(0);
#endif
}

// Subtract, for any floating dtype; others become zeros.
void SubtractBuffer(DType dtype, MutableBytes values, ByteView handed) {
  if (!IsFloating(dtype)) return std::fill(values.begin(), values.end(), std::byte{0});
  Buffer wide(values.size() / SizeOf(dtype) * sizeof(double));
  Buffer before(wide.size());
  Convert(dtype, values, DType::kF64, wide.bytes());
  Convert(dtype, handed, DType::kF64, before.bytes());
  Subtract(DType::kF64, wide.bytes(), before.bytes());
  Convert(DType::kF64, wide.bytes(), dtype, values);
}

// Calls step(position) for each tensor that has something to upload.
template <typename Step>
Status ForEachUploaded(const Manifest& manifest, const std::stop_token& stop, Step step) {
  for (uint32_t position = 0; position < manifest.size(); ++position) {
    if (stop.stop_requested()) return Cancelled("the client was cancelled");
    const ManifestEntry& entry = manifest[position];
    if (!entry.IsUploaded() || entry.type.bytes() == 0) continue;
    if (const Status done = step(position); !done.ok()) {
      return InvalidArgument("tensor {}: {}", Quoted(entry.name), done.message());
    }
  }
  return {};
}

}  // namespace

void UpdateEncoder::MakeRoomForDownload(const HeldModel& base, uint64_t bytes) {
  if (bytes <= RoomForDownload(base)) return;
  for (auto& [name, part] : parts_) {
    if (part.residual.empty()) continue;
    part.values = Buffer();
    freed_values_ = true;
  }
}

Status UpdateEncoder::Gather(const HeldModel& base, const Model& trained, GatherOptions how,
                             const std::stop_token& stop) {
  if (RoomForRecords(base) < room_for_records_) {
    Clear();
    first_records_.shrink_to_fit();
  }
  if (std::exchange(freed_values_, false)) ReturnFreeMemory();
  return ForEachUploaded(base.manifest(), stop, [&](uint32_t position) {
    return GatherPart(base, position, trained, how, parts_[base.manifest()[position].name]);
  });
}

Status UpdateEncoder::GatherPart(const HeldModel& base, uint32_t position, const Model& trained,
                                 GatherOptions how, Part& part) {
  const ManifestEntry& entry = base.manifest()[position];
  ASSIGN_OR_RETURN(const Tensor* tensor, TrainedTensor(entry, trained));
  const HeldTensor& held = base.tensor(position);
  const TensorType type = entry.MasterType();
  const DType dtype = type.dtype();
  const DType app_dtype = tensor->type().dtype();
  const bool is_trainable = entry.role == Role::kTrainable;
  const bool adds_residual = how.adds_residuals && part.residual.size() == type.bytes();
  part.values.Reset(type.bytes());

  for (uint32_t index = 0; index < ChunkCount(type); ++index) {
    const Chunk chunk = ChunkAt(type, index);
    const ByteView source = Slice(tensor->bytes(), app_dtype, chunk);
    const MutableBytes values = Slice(part.values.bytes(), dtype, chunk);
    const bool reads_in_place = is_trainable && app_dtype == dtype;
    if (!reads_in_place) Convert(app_dtype, source, dtype, values);
    if (is_trainable) {
      Difference(dtype, reads_in_place ? source : values, held.Handed(app_dtype, index),
                 adds_residual ? Slice(part.residual.bytes(), dtype, chunk) : ByteView(), values);
    } else if (how.only_changes) {
      SubtractBuffer(dtype, values, held.Handed(app_dtype, index));
    }
    // Last, since it would wait on memory that the steps above have now brought into the cache.
    RETURN_IF_ERROR(CheckFinite(app_dtype, source, entry.type.dtype()));
  }
  return {};
}

void UpdateEncoder::AddResiduals(const Manifest& manifest) {
  for (const ManifestEntry& entry : manifest) {
    if (entry.role != Role::kTrainable) continue;
    if (Part& part = parts_[entry.name]; part.residual.size() == part.values.size())
      Add(entry.MasterType().dtype(), part.values.bytes(), part.residual.bytes());
  }
}

std::vector<TensorView> UpdateEncoder::Values(const Manifest& manifest) {
  std::vector<TensorView> views;
  for (const ManifestEntry& entry : manifest) {
    if (entry.IsUploaded())
      views.push_back({entry.MasterType(), parts_[entry.name].values.bytes()});
  }
  return views;
}

void UpdateEncoder::Rewrite(const Manifest& manifest, const Rewriter& rewrite) {
  size_t tensor = 0;
  for (const ManifestEntry& entry : manifest) {
    if (!entry.IsUploaded()) continue;
    const MutableBytes values = parts_[entry.name].values.bytes();
    const TensorView view{entry.MasterType(), values};
    for (uint32_t index = 0; IsFloating(view.type.dtype()) && index < ChunkCount(view.type);
         ++index) {
      const Chunk chunk = ChunkAt(view.type, index);
      Convert(DType::kF64, std::as_bytes(rewrite(tensor, view, index)), chunk.dtype,
              Slice(values, chunk.dtype, chunk));
    }
    ++tensor;
  }
}

void UpdateEncoder::CommitAsResiduals(const Manifest& manifest, bool keeps_values) {
  for (const ManifestEntry& entry : manifest) {
    if (entry.role != Role::kTrainable) continue;
    Part& part = parts_[entry.name];
    part.residual = keeps_values ? std::exchange(part.values, {}) : Buffer();
  }
}

void UpdateEncoder::Clear() {
  chunks_.clear();
  series_ = {};
  first_records_.clear();
}

Status UpdateEncoder::Encode(const HeldModel& base, std::span<const SharedSpec> specs,
                             uint64_t seed, const std::stop_token& stop) {
  const Manifest& manifest = base.manifest();
  Clear();
  room_for_records_ = RoomForRecords(base);
  first_records_.reserve(room_for_records_);  // Growing would hold it twice for a moment.
  return ForEachUploaded(manifest, stop, [&](uint32_t position) {
    return EncodePart(position, manifest[position], *specs[position],
                      Hash64(manifest[position].name, seed));
  });
}

Status UpdateEncoder::EncodePart(uint32_t position, const ManifestEntry& entry,
                                 const CodecSpec& spec, uint64_t seed) {
  Part& part = parts_[entry.name];
  const TensorType type = entry.MasterType();
  part.position = position;
  part.dtype = type.dtype();
  part.spec = spec;
  part.next_state = part.state_owner == OwnerName(part.spec) ? part.state : CodecState{};
  part.encoder.reset();
  ASSIGN_OR_RETURN(part.encoder,
                   TensorEncoder::Plan(
                       part.spec, {type, part.dtype, part.values.bytes(), seed, &part.next_state}));
  for (uint32_t index = 0; index < part.encoder->chunk_count(); ++index) {
    chunks_.push_back({&part, index});
    ASSIGN_OR_RETURN(const ByteView record, Record(chunks_.size() - 1));
    series_.Add(record.size());
    if (series_.bytes() <= room_for_records_) first_records_.append(AsText(record));
  }
  return {};
}

ByteView UpdateEncoder::KeptRecord(size_t chunk) const {
  const uint64_t offset = series_.OffsetOf(chunk);
  if (offset >= first_records_.size()) return {};
  return AsBytes(first_records_).subspan(offset, series_.OffsetOf(chunk + 1) - offset);
}

Result<ByteView> UpdateEncoder::Record(size_t chunk) const {
  if (const ByteView kept = KeptRecord(chunk); !kept.empty()) return kept;
  const auto [part, index] = chunks_[chunk];
  ASSIGN_OR_RETURN(const ByteView payload, part->encoder->Encode(index));
  return SerializeRecord({part->position, index, part->spec.info.id, payload});
}

Status UpdateEncoder::ForEachFrame(uint64_t first_chunk,
                                   const RecordSeries::FrameSink& sink) const {
  return series_.ForEachFrame(first_chunk, [this](size_t chunk) { return Record(chunk); }, sink);
}

Status UpdateEncoder::Commit() {
  Buffer sent;
  for (size_t number = 0; number < chunks_.size(); ++number) {
    const auto [part, index] = chunks_[number];
    if (part->spec.NeedsErrorFeedback()) {
      ByteView kept = KeptRecord(number);
      ASSIGN_OR_RETURN(const ByteView payload, kept.empty() ? part->encoder->Encode(index)
                                                            : TakeTrustedRecord(kept).payload);
      const Chunk chunk = part->encoder->chunk(index);
      const MutableBytes values = Slice(part->values.bytes(), part->dtype, chunk);
      RETURN_IF_ERROR(
          DecodeChunk(*part->spec.codec, chunk, payload, part->dtype, sent.Reset(values.size())));
      Subtract(part->dtype, values, sent.bytes());
      ClampMagnitude(part->dtype, values, part->encoder->plan().ResidualLimit());
    }
    if (index + 1 < part->encoder->chunk_count()) continue;
    part->encoder.reset();
    part->state = part->next_state;
    part->state_owner = OwnerName(part->spec);
    if (part->spec.NeedsErrorFeedback()) {
      std::swap(part->residual, part->values);
    } else {
      part->residual = Buffer();
    }
  }
  chunks_.clear();
  return {};
}

void UpdateEncoder::SaveResiduals(StateWriter& writer) const {
  for (const auto& [name, part] : parts_) {
    writer.Text(name);
    writer.Bytes(part.state);
    writer.Bytes(part.residual.bytes());
    if (part.state == CodecState{}) continue;
    writer.Text(std::string(kOwnerPrefix) + name);
    writer.Bytes(CodecState{});
    writer.Text(part.state_owner);
  }
}

Status UpdateEncoder::RestoreResiduals(StateReader& reader) {
  std::map<std::string, Part> parts;
  while (reader.has_more()) {
    const std::string name = reader.Text();
    const std::string state = reader.Text();
    if (name.starts_with(kOwnerPrefix)) {
      parts[name.substr(kOwnerPrefix.size())].state_owner = reader.Text();
      continue;
    }
    Part& part = parts[name];
    if (state.size() != part.state.size()) return DataLoss("a codec's state has another size");
    std::ranges::copy(AsBytes(state), part.state.begin());
    reader.Bytes(part.residual);
  }
  RETURN_IF_ERROR(reader.status());
  parts_ = std::move(parts);
  return {};
}

bool UpdateEncoder::AssignStateOwners(const Manifest& manifest) {
  bool has_assigned = false;
  for (const ManifestEntry& entry : manifest) {
    const auto found = parts_.find(entry.name);
    if (found == parts_.end()) continue;
    Part& part = found->second;
    if (part.state == CodecState{} || !part.state_owner.empty()) continue;
    part.state_owner = OwnerName(*entry.upload);
    has_assigned = true;
  }
  return has_assigned;
}

void UpdateEncoder::SaveValues(const Manifest& manifest, StateWriter& writer) const {
  std::ignore = ForEachUploaded(manifest, {}, [&](uint32_t position) {
    writer.Bytes(parts_.at(manifest[position].name).values.bytes());
    return Status();
  });
}

Status UpdateEncoder::RestoreValues(const Manifest& manifest, StateReader& reader) {
  return ForEachUploaded(manifest, {}, [&](uint32_t position) {
    Buffer& values = parts_[manifest[position].name].values;
    reader.Bytes(values);
    return values.size() == manifest[position].MasterType().bytes()
               ? Status()
               : DataLoss("it has another size");
  });
}

}  // namespace fedpress::internal
