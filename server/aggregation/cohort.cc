#include "server/aggregation/cohort.h"

#include <algorithm>

#include "core/errors.h"
#include "core/text.h"

namespace fedpress {

Cohort::Cohort(std::vector<Member> members, const CodecRegistry& registry,
               const CodecSpec* further_codec)
    : members_(std::move(members)) {
  for (const Member& member : members_) total_weight_ += member.weight;
  for (const CodecInfo& info : registry.List()) codecs_[info.id] = {registry.Find(info.id), info};
  if (further_codec != nullptr)
    codecs_[further_codec->info.id] = {further_codec->codec, further_codec->info};
}

std::vector<Piece> Piece::Split(const Cohort& cohort, std::span<const TensorSlot> tensors) {
  std::vector<Piece> pieces;
  for (const TensorSlot& slot : tensors) {
    if (!slot.IsUploaded()) continue;
    const auto type = std::make_shared<const TensorType>(slot.MasterType());
    for (uint32_t index = 0; index < ChunkCount(*type); ++index)
      pieces.push_back(Piece(cohort, slot, type, index, pieces.size()));
  }
  return pieces;
}

// `record` is this piece's.
Result<Prelude> Piece::PreludeOf(const Member& member, const ChunkRecord& record) const {
  if (!IsLowRank(record.codec)) return Prelude();
  if (ChunkCount(*type_) == 1) return Prelude::Of(record.codec, chunk(), record.payload);
  const uint64_t first = position_ - index_;
  return cohort_->preludes_->Get(first, member.update, [&]() -> Result<Prelude> {
    Buffer memory;
    ASSIGN_OR_RETURN(const ChunkRecord head, member.update->Read(first, memory));
    return Prelude::Of(head.codec, ChunkAt(*type_, 0), head.payload);
  });
}

template <typename Use>
Status Piece::WithPayload(const Member& member, Use use) const {
  thread_local Buffer memory;
  ASSIGN_OR_RETURN(const ChunkRecord record, member.update->Read(position_, memory));
  const auto& [codec, info] = cohort_->codecs_.at(record.codec);
  ASSIGN_OR_RETURN(const Prelude prelude, PreludeOf(member, record));
  const Status used =
      use(prelude.DecoderFor(codec.get()), CodedChunkAt(*type_, index_, info), record.payload);
  if (used.ok()) return {};
  return DataLoss("the update from {}: tensor {}: {}", member.update->participant().name,
                  Quoted(slot_->name), used.message());
}

Status Piece::Read(const Member& member, DType dtype, MutableBytes values) const {
  return WithPayload(member, [&](const Codec& codec, const Chunk& coded, ByteView payload) {
    return DecodeChunk(codec, coded, payload, dtype, values);
  });
}

Status Piece::Sum(std::span<double> sum) const {
  std::ranges::fill(sum, 0.0);
  for (const Member& member : cohort_->members()) {
    RETURN_IF_ERROR(
        WithPayload(member, [&](const Codec& codec, const Chunk& coded, ByteView payload) {
          return codec.Accumulate(coded, payload, member.weight * member.scale, sum);
        }));
  }
  return {};
}

Status Piece::Mean(std::span<double> mean) const {
  if (slot_->role == Role::kBuffer) return MeanOfBuffer(mean);
  RETURN_IF_ERROR(Sum(mean));
  for (double& value : mean) value /= cohort_->total_weight();
  return {};
}

// The mean is held between the smallest and largest input, which rounding alone would not do. So
// equal inputs give exactly that value, and a variance stays at or above zero.
Status Piece::MeanOfBuffer(std::span<double> mean) const {
  std::vector<double> values(mean.size());
  std::vector<double> lowest;
  std::vector<double> highest;
  std::ranges::fill(mean, -0.0);
  for (const Member& member : cohort_->members()) {
    RETURN_IF_ERROR(Read(member, DType::kF64, std::as_writable_bytes(std::span(values))));
    if (lowest.empty()) lowest = highest = values;
    for (size_t i = 0; i < mean.size(); ++i) {
      mean[i] += member.weight * values[i];
      lowest[i] = std::min(lowest[i], values[i]);
      highest[i] = std::max(highest[i], values[i]);
    }
  }
  for (size_t i = 0; i < mean.size(); ++i)
    mean[i] = std::clamp(mean[i] / cohort_->total_weight(), lowest[i], highest[i]);
  return {};
}

Status Piece::ReduceColumns(const std::function<double(std::span<double>)>& reduce,
                            std::span<double> result) const {
  constexpr size_t kValuesAtOnce = (16 << 20) / sizeof(double);
  const std::vector<Member>& members = cohort_->members();
  const size_t width = std::clamp<size_t>(kValuesAtOnce / members.size(), 1, result.size());
  thread_local Buffer row_memory;
  thread_local Buffer table_memory;
  const std::span<double> row = row_memory.ResetAs<double>(result.size());
  const std::span<double> table = table_memory.ResetAs<double>(width * members.size());
  for (size_t first = 0; first < result.size(); first += width) {
    const size_t columns = std::min(width, result.size() - first);
    for (size_t m = 0; m < members.size(); ++m) {
      RETURN_IF_ERROR(Read(members[m], DType::kF64, row_memory.bytes()));
      const double scale = slot_->role == Role::kTrainable ? members[m].scale : 1;
      for (size_t i = 0; i < columns; ++i) table[i * members.size() + m] = scale * row[first + i];
    }
    for (size_t i = 0; i < columns; ++i)
      result[first + i] = reduce(table.subspan(i * members.size(), members.size()));
  }
  return {};
}

}  // namespace fedpress
