#include "server/modes/privacy/masked_sum.h"

#include <algorithm>

#include "core/errors.h"
#include "core/text.h"
#include "privacy/exact_sums.h"
#include "privacy/ring.h"

namespace fedpress {

MaskedSum::MaskedSum(const SecureServer& secure, std::span<const TensorSlot> tensors,
                     const NoisePlan& noise, const Secret& seed)
    : secure_(secure), grid_(secure.grid()), noise_(noise), seed_(seed) {
  std::vector<TensorType> types;
  for (const TensorSlot& slot : tensors) {
    if (!slot.IsUploaded()) continue;
    numbers_.emplace(&slot, types.size());
    types.push_back(slot.MasterType());
  }
  if (grid_.rotation_span == 0) return;
  rotation_.emplace(types, grid_.rotation_span, grid_.accord.attempt());
  block_.reserve(rotation_->largest_block());
}

double MaskedSum::Votes() const {
  std::vector<uint32_t> codes = secure_.tally_codes();
  Tallies::AddVoteNoise(seed_, noise_.vote_stddev, codes);
  return Tallies::FromCodes(codes).clip_vote;
}

Result<Model> MaskedSum::Sums(std::span<const TensorSlot> tensors) const {
  const std::vector<uint32_t> codes = secure_.tally_codes();
  std::span<const uint32_t> words = std::span(codes).subspan(Tallies::kCodes);
  Model sums;
  for (const TensorSlot& slot : tensors) {
    if (slot.role != Role::kSum) continue;
    ASSIGN_OR_RETURN(Tensor sum, Within(TakeSum(slot.type, words), "tensor {}", Quoted(slot.name)));
    sums.tensors.emplace(slot.name, std::move(sum));
  }
  return sums;
}

Status MaskedSum::ForEachRun(std::span<const Piece> pieces, ThreadPool& pool,
                             const std::function<Status(std::span<const Piece>)>& use) {
  if (!rotation_) return use(pieces);
  for (size_t number = 0; number < rotation_->blocks().size(); ++number) {
    const Rotation::Block& block = rotation_->blocks()[number];
    const std::span<const Piece> run = pieces.subspan(block.first_chunk, block.chunks);
    block_.resize(block.values);
    RETURN_IF_ERROR(pool.ParallelFor(run.size(), [&](size_t i) -> Status {
      const Rotation::Place& place = rotation_->PlaceOf(run[i].position());
      if (place.count == 0) return {};
      thread_local Buffer memory;
      const std::span<double> sum = memory.ResetAs<double>(place.count);
      RETURN_IF_ERROR(Decode(run[i], sum));
      std::ranges::transform(sum, block_.data() + place.offset,
                             [](double code) { return static_cast<float>(code); });
      return {};
    }));
    rotation_->Undo(number, block_);
    RETURN_IF_ERROR(use(run));
  }
  return {};
}

Status MaskedSum::Read(const Piece& piece, std::span<double> sum) const {
  if (rotation_) {
    std::copy_n(block_.data() + rotation_->PlaceOf(piece.position()).offset, sum.size(),
                sum.begin());
  } else {
    RETURN_IF_ERROR(Decode(piece, sum));
  }
  const double worth = WorthOf(piece);
  for (double& value : sum) value *= worth;
  // A stored attempt may have a ring without room, in which the noise would wrap the sum away.
  if (noise_.stddev > 0 && !secure_.has_room_for_noise())
    AddNoise(seed_, piece.position(), noise_.stddev, sum);
  return {};
}

double MaskedSum::WorthOf(const Piece& piece) const {
  return grid_.Worth(numbers_.at(&piece.slot()), numbers_.size());
}

Status MaskedSum::Decode(const Piece& piece, std::span<double> sum) const {
  RETURN_IF_ERROR(piece.Sum(sum));
  thread_local std::vector<uint32_t> codes;
  codes.resize(sum.size());
  std::ranges::transform(sum, codes.begin(), [](double total) {
    return static_cast<uint32_t>(static_cast<uint64_t>(total));
  });
  secure_.masks().SubtractFrom(piece.position(), codes);
  if (noise_.stddev > 0 && secure_.has_room_for_noise())
    AddRoundedNoise(seed_, piece.position(), noise_.stddev / WorthOf(piece), codes);
  for (size_t i = 0; i < sum.size(); ++i) sum[i] = SignedValue(codes[i], grid_.accord.ring_bits());
  return {};
}

}  // namespace fedpress
