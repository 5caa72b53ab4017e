#include "server/aggregation/fold.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/errors.h"
#include "core/text.h"

namespace fedpress {
namespace {

std::string StateName(const Strategy::StateArray& array, const TensorSlot& slot) {
  return array.name + "/" + slot.name;
}

// Over all trainable tensors.
Result<double> NormOf(const Member& member, const std::vector<Piece>& pieces) {
  thread_local Buffer memory;
  double squares = 0;
  for (const Piece& piece : pieces) {
    if (piece.slot().role != Role::kTrainable) continue;
    const std::span<double> values = memory.ResetAs<double>(piece.chunk().count);
    RETURN_IF_ERROR(piece.Read(member, DType::kF64, memory.bytes()));
    for (const double value : values) squares += value * value;
  }
  return std::sqrt(std::min(squares, std::numeric_limits<double>::max()));
}

Status WriteMaximum(const Piece& piece, const ModelWriter& writer) {
  const Chunk chunk = piece.chunk();
  Buffer maximum;
  Buffer values(chunk.decoded_bytes());
  for (const Member& member : piece.cohort().members()) {
    if (member.weight == 0) continue;
    RETURN_IF_ERROR(piece.Read(member, chunk.dtype, values.bytes()));
    if (maximum.empty()) Copy(values.bytes(), maximum.Reset(values.size()));
    KeepMaximum(chunk.dtype, values.bytes(), maximum.bytes());
  }
  return writer.Write(piece.slot().name, chunk.first, chunk.dtype, maximum.bytes());
}

// A sum that overflows stays at the largest value, so that a relay can pass that on to its root.
template <typename T>
Status WriteSumOf(const Piece& piece, const ModelWriter& writer, bool may_overflow) {
  constexpr T kLargest = std::numeric_limits<T>::max();
  const Chunk chunk = piece.chunk();
  std::vector<T> sum(chunk.count);
  std::vector<T> values(chunk.count);
  for (const Member& member : piece.cohort().members()) {
    RETURN_IF_ERROR(piece.Read(member, chunk.dtype, std::as_writable_bytes(std::span(values))));
    for (size_t i = 0; i < sum.size(); ++i) {
      const bool fits =
          sum[i] != kLargest && values[i] != kLargest &&
          (sum[i] < 0 ? values[i] > -kLargest - sum[i] : values[i] < kLargest - sum[i]);
      sum[i] = fits ? sum[i] + values[i] : kLargest;
    }
  }
  if (!may_overflow && std::ranges::count(sum, kLargest) > 0)
    return FailedPrecondition("the sum would overflow tensor {}", Quoted(piece.slot().name));
  return writer.Write(piece.slot().name, chunk.first, chunk.dtype, std::as_bytes(std::span(sum)));
}

Status WriteSum(const Piece& piece, const ModelWriter& writer, bool may_overflow) {
  return IsFloating(piece.type().dtype()) ? WriteSumOf<double>(piece, writer, may_overflow)
                                          : WriteSumOf<int64_t>(piece, writer, may_overflow);
}

// Makes one piece of the next master, and of the next state.
class PieceFolder {
 public:
  PieceFolder(const FoldInput& input, const Piece& piece, const ModelWriter& next_master,
              const ModelWriter* next_state)
      : input_(input),
        piece_(piece),
        slot_(piece.slot()),
        chunk_(piece.chunk()),
        next_master_(next_master),
        next_state_(next_state) {}

  Status Run() const {
    if (input_.given.tensors.contains(slot_.name)) return WriteFrom(input_.given);
    if (slot_.role == Role::kSum) return WriteSum(piece_, next_master_, /*may_overflow=*/false);
    if (!IsFloating(chunk_.dtype))
      return input_.change ? WriteFrom(input_.master) : WriteMaximum(piece_, next_master_);
    thread_local Buffer memory;
    const std::span<double> values = memory.ResetAs<double>(chunk_.count);
    if (slot_.role == Role::kBuffer) {
      RETURN_IF_ERROR(input_.change ? MoveBuffer(values) : input_.strategy.Combine(piece_, values));
    } else {
      RETURN_IF_ERROR(TakeStep(values));
    }
    return Write(values, slot_.type.dtype(), next_master_, slot_.name);
  }

 private:
  // Trainable tensors arrive as differences, so download error never enters the master.
  Status TakeStep(std::span<double> weights) const {
    const std::vector<Strategy::StateArray> arrays = input_.strategy.StateArrays();
    thread_local Buffer memory;
    const std::span<double> scratch = memory.ResetAs<double>((1 + arrays.size()) * chunk_.count);
    const std::span<double> step = scratch.first(chunk_.count);
    std::vector<std::span<double>> state;
    for (const Strategy::StateArray& array : arrays) {
      state.push_back(scratch.subspan((1 + state.size()) * chunk_.count, chunk_.count));
      if (input_.state.tensors.empty()) {
        std::ranges::fill(state.back(), array.initial_value);
      } else {
        Read(input_.state.tensors.at(StateName(array, slot_)), state.back());
      }
    }
    RETURN_IF_ERROR(input_.change ? input_.change(piece_, step)
                                  : input_.strategy.Combine(piece_, step));
    input_.strategy.Step(piece_, step, state);
    for (size_t i = 0; i < arrays.size(); ++i) {
      RETURN_IF_ERROR(Write(state[i], chunk_.dtype, *next_state_, StateName(arrays[i], slot_)));
    }
    Read(input_.master.tensors.at(slot_.name), weights);
    ForgetLag(weights);
    // x - (0 - step) is x + step, except that it leaves x = -0 alone when the step is zero.
    for (size_t i = 0; i < weights.size(); ++i) weights[i] -= 0.0 - step[i];
    return {};
  }

  void ForgetLag(std::span<double> weights) const {
    const auto found = input_.lag.reference.tensors.find(slot_.name);
    if (found == input_.lag.reference.tensors.end()) return;
    thread_local Buffer memory;
    const std::span<double> reference = memory.ResetAs<double>(weights.size());
    Read(found->second, reference);
    for (size_t i = 0; i < weights.size(); ++i)
      weights[i] -= input_.lag.share_to_forget * (weights[i] - reference[i]);
  }

  // Noise or rounding may take a variance below zero.
  Status MoveBuffer(std::span<double> values) const {
    std::vector<double> change(values.size());
    RETURN_IF_ERROR(input_.change(piece_, change));
    Read(input_.master.tensors.at(slot_.name), values);
    const double lowest = slot_.IsVariance() ? 0 : -std::numeric_limits<double>::infinity();
    for (size_t i = 0; i < values.size(); ++i) values[i] = std::max(lowest, values[i] + change[i]);
    return {};
  }

  Status WriteFrom(const ModelView& model) const {
    const auto& [type, bytes] = model.tensors.at(slot_.name);
    return next_master_.Write(slot_.name, chunk_.first, type.dtype(),
                              Slice(bytes, type.dtype(), chunk_));
  }

  void Read(const TensorView& tensor, std::span<double> values) const {
    const DType dtype = tensor.type.dtype();
    Convert(dtype, Slice(tensor.bytes, dtype, chunk_), DType::kF64, std::as_writable_bytes(values));
  }

  Status Write(std::span<const double> values, DType range, const ModelWriter& writer,
               const std::string& name) const {
    if (const Status fits = CheckFinite(DType::kF64, std::as_bytes(values), range); !fits.ok()) {
      return FailedPrecondition("the result would overflow tensor {}: {}", Quoted(name),
                                fits.message());
    }
    return writer.Write(name, chunk_.first, DType::kF64, std::as_bytes(values));
  }

  const FoldInput& input_;
  const Piece& piece_;
  const TensorSlot& slot_;
  const Chunk chunk_;
  const ModelWriter& next_master_;
  const ModelWriter* next_state_;
};

}  // namespace

double WeightOf(const Participant& from, const AggregationConfig& config) {
  if (config.is_private) return 1;
  return static_cast<double>(std::min(
      from.report.examples, config.by_examples ? config.max_examples.value_or(INT64_MAX) : 1));
}

Result<std::vector<Member>> Weigh(std::span<const SpooledUpdate> updates,
                                  std::span<Participant> participants,
                                  std::span<const TensorSlot> tensors,
                                  const AggregationConfig& config, const CodecRegistry& registry,
                                  uint32_t round, ThreadPool& pool) {
  std::vector<Member> members;
  for (const SpooledUpdate& update : updates) {
    const Participant& from = update.participant();
    if (const double weight = WeightOf(from, config); weight > 0)
      members.push_back({&update, weight, config.strategy->Discount(round - from.task_round)});
  }
  if (!config.max_norm) return members;

  const Cohort unclipped(members, registry);
  const std::vector<Piece> pieces = Piece::Split(unclipped, tensors);
  RETURN_IF_ERROR(pool.ParallelFor(members.size(), [&](size_t i) -> Status {
    ASSIGN_OR_RETURN(const double norm, NormOf(members[i], pieces));
    participants[static_cast<size_t>(members[i].update - updates.data())].norm = norm;
    // A norm that overflowed says too little to scale by.
    if (norm > *config.max_norm) members[i].scale *= norm < 1e154 ? *config.max_norm / norm : 0;
    return {};
  }));
  return members;
}

std::map<std::string, TensorType> StateTypes(const Strategy& strategy,
                                             std::span<const TensorSlot> tensors) {
  std::map<std::string, TensorType> types;
  for (const Strategy::StateArray& array : strategy.StateArrays()) {
    for (const TensorSlot& slot : tensors) {
      if (slot.role == Role::kTrainable) types.emplace(StateName(array, slot), slot.MasterType());
    }
  }
  return types;
}

Status Fold(const FoldInput& input, const ModelWriter& next_master, const ModelWriter* next_state,
            ThreadPool& pool) {
  return FoldPieces(input, Piece::Split(input.cohort, input.tensors), next_master, next_state,
                    pool);
}

Status FoldPieces(const FoldInput& input, std::span<const Piece> pieces,
                  const ModelWriter& next_master, const ModelWriter* next_state, ThreadPool& pool) {
  return pool.ParallelFor(pieces.size(), [&](size_t i) {
    return PieceFolder(input, pieces[i], next_master, next_state).Run();
  });
}

Status Condense(const Cohort& cohort, std::span<const TensorSlot> tensors,
                const ModelWriter& update, ThreadPool& pool) {
  const std::vector<Piece> pieces = Piece::Split(cohort, tensors);
  return pool.ParallelFor(pieces.size(), [&](size_t i) -> Status {
    const Chunk chunk = pieces[i].chunk();
    if (pieces[i].slot().role == Role::kSum)
      return WriteSum(pieces[i], update, /*may_overflow=*/true);
    if (!IsFloating(chunk.dtype)) return WriteMaximum(pieces[i], update);
    thread_local Buffer mean;
    RETURN_IF_ERROR(pieces[i].Mean(mean.ResetAs<double>(chunk.count)));
    return update.Write(pieces[i].slot().name, chunk.first, DType::kF64, mean.bytes());
  });
}

}  // namespace fedpress
