#include "server/aggregation/fold.h"

#include <algorithm>
#include <vector>

#include "compression/chunking.h"
#include "core/errors.h"
#include "core/text.h"

namespace fedpress {
namespace {

// One chunk of the model. Its place in the list of all pieces is also its place in each update.
struct Piece {
  const TensorSlot* slot;
  uint32_t index;
};

// One client's part of a piece.
struct Contribution {
  const Codec& codec;
  Chunk chunk;
  ByteView payload;
  double weight;
};

// Combines all clients' parts of one piece, and writes the result.
class PieceFolder {
 public:
  PieceFolder(const FoldInput& input, double total_weight, uint64_t position, Piece piece)
      : input_(input),
        total_weight_(total_weight),
        position_(position),
        slot_(*piece.slot),
        master_(input.master.tensors.at(slot_.name)),
        index_(piece.index),
        chunk_(ChunkAt(master_.type, index_)) {}

  Status FoldInto(const ModelWriter& writer) const {
    thread_local Buffer result;
    if (!IsFloating(chunk_.dtype)) {
      RETURN_IF_ERROR(Maximum(result.Reset(chunk_.decoded_bytes())));
      return writer.Write(slot_.name, chunk_.first, chunk_.dtype, result.bytes());
    }
    const std::span<double> values = result.ResetAs<double>(chunk_.count);
    RETURN_IF_ERROR(slot_.role == Role::kTrainable ? StepByMean(values) : Mean(values));
    if (const Status fits = CheckFinite(DType::kF64, result.bytes(), slot_.type.dtype());
        !fits.ok()) {
      return FailedPrecondition("the mean would overflow tensor {}: {}", Quoted(slot_.name),
                                fits.message());
    }
    return writer.Write(slot_.name, chunk_.first, DType::kF64, result.bytes());
  }

 private:
  // An update without examples has no say, in buffers either.
  template <typename Visitor>
  Status ForEachContribution(Visitor visit) const {
    thread_local Buffer memory;
    for (const SpooledUpdate& update : input_.updates) {
      const Participant& from = update.participant();
      if (from.report.examples == 0) continue;
      ASSIGN_OR_RETURN(const ChunkRecord record, update.Read(position_, memory));
      const auto codec = input_.registry.Find(record.codec);
      const Status status =
          codec == nullptr
              ? NotFound("the job no longer has codec {}", record.codec)
              : visit(Contribution{*codec, CodedChunkAt(master_.type, index_, codec->Info()),
                                   record.payload, static_cast<double>(from.report.examples)});
      if (!status.ok()) {
        return DataLoss("the update from {}: tensor {}: {}", from.name, Quoted(slot_.name),
                        status.message());
      }
    }
    return {};
  }

  // Trainable tensors arrive as differences, so download error never enters the master.
  Status StepByMean(std::span<double> values) const {
    thread_local Buffer memory;
    const std::span<double> sum = memory.ResetAs<double>(values.size());
    std::ranges::fill(sum, 0.0);
    RETURN_IF_ERROR(ForEachContribution([&](const Contribution& part) {
      return part.codec.Accumulate(part.chunk, part.payload, part.weight, sum);
    }));
    Convert(chunk_.dtype, Slice(master_.bytes, chunk_.dtype, chunk_), DType::kF64,
            std::as_writable_bytes(values));
    // x - (0 - mean) is x + mean, except that it leaves x = -0 alone when the mean is zero.
    for (size_t i = 0; i < values.size(); ++i) values[i] -= 0.0 - sum[i] / total_weight_;
    return {};
  }

  // The mean is held between the smallest and largest input, which rounding alone would not do.
  // So equal inputs give exactly that value, and a variance stays at or above zero.
  Status Mean(std::span<double> mean) const {
    std::vector<double> values(mean.size());
    std::vector<double> lowest;
    std::vector<double> highest;
    std::ranges::fill(mean, -0.0);
    RETURN_IF_ERROR(ForEachContribution([&](const Contribution& part) -> Status {
      RETURN_IF_ERROR(DecodeChunk(part.codec, part.chunk, part.payload, DType::kF64,
                                  std::as_writable_bytes(std::span(values))));
      if (lowest.empty()) lowest = highest = values;
      for (size_t i = 0; i < mean.size(); ++i) {
        mean[i] += part.weight * values[i];
        lowest[i] = std::min(lowest[i], values[i]);
        highest[i] = std::max(highest[i], values[i]);
      }
      return {};
    }));
    for (size_t i = 0; i < mean.size(); ++i) {
      mean[i] = std::clamp(mean[i] / total_weight_, lowest[i], highest[i]);
    }
    return {};
  }

  Status Maximum(MutableBytes maximum) const {
    Buffer values(maximum.size());
    bool first = true;
    return ForEachContribution([&](const Contribution& part) -> Status {
      if (std::exchange(first, false)) return part.codec.Decode(part.chunk, part.payload, maximum);
      RETURN_IF_ERROR(part.codec.Decode(part.chunk, part.payload, values.bytes()));
      KeepMaximum(chunk_.dtype, values.bytes(), maximum);
      return {};
    });
  }

  const FoldInput& input_;
  double total_weight_;
  uint64_t position_;
  const TensorSlot& slot_;
  const TensorView& master_;
  uint32_t index_;
  Chunk chunk_;
};

}  // namespace

Status Fold(const FoldInput& input, const ModelWriter& next_master, ThreadPool& pool) {
  double total_weight = 0;
  for (const SpooledUpdate& update : input.updates) {
    total_weight += static_cast<double>(update.participant().report.examples);
  }
  if (total_weight == 0) return FailedPrecondition("every client reported zero examples");

  std::vector<Piece> pieces;
  for (const TensorSlot& slot : input.tensors) {
    const uint32_t chunks = slot.IsUploaded() ? ChunkCount(slot.type) : 0;
    for (uint32_t index = 0; index < chunks; ++index) pieces.push_back({&slot, index});
  }
  return pool.ParallelFor(pieces.size(), [&](size_t position) {
    return PieceFolder(input, total_weight, position, pieces[position]).FoldInto(next_master);
  });
}

}  // namespace fedpress
