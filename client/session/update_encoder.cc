#include "client/session/update_encoder.h"

#include <algorithm>
#include <utility>

#include "core/errors.h"
#include "core/hash.h"
#include "core/numeric.h"

namespace fedpress::internal {
namespace {

// Without a state folder, the SDK's memory budget is three copies of the model (held values,
// residual and update) and 16 MiB. Encoded records and the transport's read-ahead share those
// 16 MiB, and whatever the held model saves by staying quantized.
uint64_t RoomForRecords(const HeldModel& base) { return (4 << 20) + base.SavedBytes() / 3; }

}  // namespace

void UpdateEncoder::Clear() {
  parts_.clear();
  chunks_.clear();
  series_ = {};
  first_records_.clear();
  if (RoomForRecords(base_) < room_for_records_) first_records_.shrink_to_fit();
}

Status UpdateEncoder::Encode(std::span<const SharedSpec> specs, uint64_t seed,
                             const std::stop_token& stop) {
  const Manifest& manifest = base_.manifest();
  Clear();
  parts_.resize(manifest.size());
  room_for_records_ = RoomForRecords(base_);
  first_records_.reserve(room_for_records_);  // Growing would hold it twice for a moment.
  return ForEachUploaded(manifest, stop, [&](uint32_t position) {
    return EncodePart(position, specs[position], Hash64(manifest[position].name, seed));
  });
}

Status UpdateEncoder::EncodePart(uint32_t position, SharedSpec spec, uint64_t seed) {
  const ManifestEntry& entry = base_.manifest()[position];
  const TensorType type = entry.MasterType();
  TensorUpdate& tensor = values_[entry];
  StoredTensor& values = tensor.values;
  tensor.sent_as = spec->text;
  tensor.seed = seed;
  tensor.state = residuals_.StateOf(entry.name, *spec);
  tensor.state_owner = OwnerName(*spec);

  Part& part = parts_[position] = {.spec = std::move(spec), .first_chunk = chunks_.size()};
  const bool must_load = !values.is_in_memory() && !TensorEncoder::CanPlanChunkwise(*part.spec);
  if (must_load) RETURN_IF_ERROR(values.Load(type));
  const auto read = [&values, type](uint32_t index) { return values.Read(type, index); };
  ASSIGN_OR_RETURN(part.encoder,
                   values.is_in_memory()
                       ? TensorEncoder::Plan(
                             *part.spec, {type, type.dtype(), values.memory(), seed, &tensor.state})
                       : TensorEncoder::PlanChunkwise(*part.spec, type, read, seed));
  part.residual_limit = part.encoder->plan().ResidualLimit();
  for (uint32_t index = 0; index < ChunkCount(type); ++index) {
    chunks_.push_back({position, index});
    ASSIGN_OR_RETURN(const ByteView record, Record(chunks_.size() - 1));
    series_.Add(record.size());
    if (series_.bytes() <= room_for_records_) first_records_.append(AsText(record));
    if (must_load) part.records.append(AsText(record));
  }
  if (!must_load) return {};
  part.encoder.reset();
  values.FreeMemory();
  return {};
}

ByteView UpdateEncoder::KeptRecord(size_t chunk) const {
  const Part& part = parts_[chunks_[chunk].position];
  const ByteView kept = AsBytes(part.encoder ? first_records_ : part.records);
  const uint64_t offset = series_.OffsetOf(chunk);
  const uint64_t start = part.encoder ? offset : offset - series_.OffsetOf(part.first_chunk);
  if (start >= kept.size()) return {};
  return kept.subspan(start, series_.OffsetOf(chunk + 1) - offset);
}

Result<ByteView> UpdateEncoder::Record(size_t chunk) const {
  if (const ByteView kept = KeptRecord(chunk); !kept.empty()) return kept;
  const auto [position, index] = chunks_[chunk];
  const Part& part = parts_[position];
  ASSIGN_OR_RETURN(const ByteView payload, part.encoder->Encode(index));
  return SerializeRecord({position, index, part.spec->info.id, payload});
}

Status UpdateEncoder::ForEachFrame(uint64_t first_chunk,
                                   const RecordSeries::FrameSink& sink) const {
  return series_.ForEachFrame(first_chunk, [this](size_t chunk) { return Record(chunk); }, sink);
}

// Turns the values, in memory, into what the codec has left out of them.
Status UpdateEncoder::LeaveResidual(uint32_t position, StoredTensor& values) const {
  const Part& part = parts_[position];
  const TensorType type = base_.manifest()[position].MasterType();
  RETURN_IF_ERROR(values.Load(type));
  for (uint32_t index = 0; index < ChunkCount(type); ++index) {
    ByteView kept = KeptRecord(part.first_chunk + index);
    ASSIGN_OR_RETURN(const ByteView payload,
                     kept.empty() ? part.encoder->Encode(index) : TakeTrustedRecord(kept).payload);
    const MutableBytes chunk = Slice(values.memory(), type.dtype(), ChunkAt(type, index));
    RETURN_IF_ERROR(SubtractSent(*part.spec, type, index, payload, chunk));
    ClampMagnitude(type.dtype(), chunk, part.residual_limit);
  }
  return {};
}

void UpdateEncoder::Commit(const v1::UploadHeader& header) {
  const auto owes = [](const Part& part) { return part.spec && part.spec->NeedsErrorFeedback(); };
  const auto can_wait = [&](const Part& part) {
    return !owes(part) || TensorEncoder::CanPlanChunkwise(*part.spec);
  };
  if (values_.is_saved() && std::ranges::any_of(parts_, owes) &&
      std::ranges::all_of(parts_, can_wait)) {
    Clear();
    return values_.KeepAsResiduals(header);
  }
  residuals_.Replace(base_.manifest(), header, [&](uint32_t position, TensorUpdate& residual) {
    TensorUpdate& sent = values_[base_.manifest()[position]];
    residual.state = sent.state;
    residual.state_owner = sent.state_owner;
    // Only a faulty plug-in or disk makes this fail.
    if (owes(parts_[position]) && LeaveResidual(position, sent.values).ok()) {
      std::swap(residual.values, sent.values);  // The old residual's memory serves the next update.
      if (sent.values.is_in_file()) sent.values = {};  // Windows replaces no file that is open.
    } else {
      residual.values = {};
    }
    parts_[position].encoder.reset();
  });
  Clear();
}

}  // namespace fedpress::internal
