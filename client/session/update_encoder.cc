#include "client/session/update_encoder.h"

#include <algorithm>
#include <utility>

#include "compression/codecs/low_rank.h"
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
  sent_share_ = 0;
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
  ASSIGN_OR_RETURN(auto finished, EncodeBudgets(specs, seed, stop));
  return ForEachUploaded(manifest, stop, [&](uint32_t position) {
    return EncodePart(position, specs[position], Hash64(manifest[position].name, seed),
                      std::exchange(finished[position], {}));
  });
}

Result<std::map<uint32_t, UpdateEncoder::Payloads>> UpdateEncoder::EncodeBudgets(
    std::span<const SharedSpec> specs, uint64_t seed, const std::stop_token& stop) {
  const Manifest& manifest = base_.manifest();
  low_rank::Budgets budgets;
  for (uint32_t position = 0; position < manifest.size(); ++position) {
    const ManifestEntry& entry = manifest[position];
    if (!entry.IsUploaded() || entry.type.bytes() == 0 || !IsLowRank(*specs[position])) continue;
    const auto read = [this, &entry, &stop](Buffer& memory) -> Result<ByteView> {
      if (stop.stop_requested()) return Cancelled("the client was cancelled");
      return values_[entry].values.ReadAll(entry.MasterType(), memory);
    };
    budgets.Add(position, BudgetBitsOf(*specs[position]),
                {entry.name, entry.MasterType(), Hash64(entry.name, seed), read});
  }
  ASSIGN_OR_RETURN(low_rank::CodedMessage message, budgets.Encode());
  if (!message.payloads.empty()) sent_share_ = message.sent_share();
  return std::move(message.payloads);
}

Status UpdateEncoder::EncodePart(uint32_t position, SharedSpec spec, uint64_t seed,
                                 const Payloads& finished) {
  const ManifestEntry& entry = base_.manifest()[position];
  const TensorType type = entry.MasterType();
  TensorUpdate& tensor = values_[entry];
  tensor.sent_as = spec->text;
  tensor.seed = seed;
  tensor.state = residuals_.StateOf(entry.name, *spec);
  tensor.state_owner = OwnerName(*spec);

  Part& part = parts_[position] = {.spec = std::move(spec), .first_chunk = chunks_.size()};
  const bool keeps_all = !finished.empty() || (!tensor.values.is_in_memory() &&
                                               !TensorEncoder::CanPlanChunkwise(*part.spec));
  if (finished.empty()) {
    if (keeps_all) RETURN_IF_ERROR(tensor.values.Load(type));
    RETURN_IF_ERROR(Plan(part, type, tensor));
  }
  for (uint32_t index = 0; index < ChunkCount(type); ++index) {
    chunks_.push_back({position, index});
    ASSIGN_OR_RETURN(const ByteView payload,
                     part.encoder ? part.encoder->Encode(index) : AsBytes(finished[index]));
    const ByteView record = SerializeRecord({position, index, part.spec->info.id, payload});
    series_.Add(record.size());
    if (series_.bytes() <= room_for_records_) first_records_.append(AsText(record));
    if (keeps_all) part.records.append(AsText(record));
  }
  if (!keeps_all) return {};
  part.encoder.reset();
  tensor.values.FreeMemory();
  return {};
}

Status UpdateEncoder::Plan(Part& part, const TensorType& type, TensorUpdate& tensor) {
  StoredTensor& values = tensor.values;
  const auto read = [&values, type](uint32_t index) { return values.Read(type, index); };
  ASSIGN_OR_RETURN(part.encoder,
                   values.is_in_memory()
                       ? TensorEncoder::Plan(*part.spec, {type, type.dtype(), values.memory(),
                                                          tensor.seed, &tensor.state})
                       : TensorEncoder::PlanChunkwise(*part.spec, type, read, tensor.seed));
  part.residual_limit = part.encoder->plan().ResidualLimit();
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
  Prelude prelude;
  for (uint32_t index = 0; index < ChunkCount(type); ++index) {
    ByteView kept = KeptRecord(part.first_chunk + index);
    ASSIGN_OR_RETURN(const ByteView payload,
                     kept.empty() ? part.encoder->Encode(index) : TakeTrustedRecord(kept).payload);
    const Chunk chunk = CodedChunkAt(type, index, part.spec->info);
    const MutableBytes left_out = Slice(values.memory(), type.dtype(), chunk);
    ASSIGN_OR_RETURN(const Codec* decoder, prelude.Next(*part.spec, chunk, payload));
    RETURN_IF_ERROR(SubtractSent(*decoder, chunk, payload, type.dtype(), left_out));
    ClampMagnitude(type.dtype(), left_out, part.residual_limit);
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
