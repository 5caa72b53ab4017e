#include "server/modes/privacy/masked_sum.h"

#include <algorithm>

#include "core/errors.h"
#include "core/text.h"
#include "privacy/exact_sums.h"
#include "privacy/ring.h"

namespace fedpress {

MaskedSum::MaskedSum(const SecureServer& secure, std::span<const TensorSlot> tensors,
                     const CentralNoise* noise)
    : secure_(secure), grid_(secure.grid()), noise_(noise) {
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
  const double noise = noise_ != nullptr ? noise_->OfVote() : 0;
  AddInSteps(std::span(&noise, 1), Tallies::kVoteStep,
             std::span(codes).subspan(Tallies::kVoteCode, 1));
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
    RETURN_IF_ERROR(DecodeBlock(number, run, pool));
    RETURN_IF_ERROR(use(run));
  }
  return {};
}

// Each round has its own rotation, and DP-FTRL's noise must cancel in the model. So noise is drawn
// for the model's values, and rotated as the updates were.
Status MaskedSum::DecodeBlock(size_t number, std::span<const Piece> run, ThreadPool& pool) {
  const auto for_each_piece = [&](const auto& work) {
    return pool.ParallelFor(run.size(), [&](size_t i) {
      const std::span<double> part = PartOfBlock(run[i]);
      return part.empty() ? Status() : work(run[i], part);
    });
  };
  block_.assign(rotation_->blocks()[number].values, 0);
  if (HasNoiseInRing()) {
    RETURN_IF_ERROR(for_each_piece(std::bind_front(&CentralNoise::AddTo, noise_)));
    rotation_->Apply(number, std::span(block_));
  }
  RETURN_IF_ERROR(for_each_piece(std::bind_front(&MaskedSum::Decode, this)));
  rotation_->Undo(number, std::span(block_));
  return {};
}

std::span<double> MaskedSum::PartOfBlock(const Piece& piece) {
  const Rotation::Place& place = rotation_->PlaceOf(piece.position());
  return std::span(block_).subspan(place.offset, place.count);
}

Status MaskedSum::Read(const Piece& piece, std::span<double> sum) const {
  if (rotation_) {
    std::copy_n(block_.data() + rotation_->PlaceOf(piece.position()).offset, sum.size(),
                sum.begin());
  } else {
    std::ranges::fill(sum, 0.0);
    if (HasNoiseInRing()) RETURN_IF_ERROR(noise_->AddTo(piece, sum));
    RETURN_IF_ERROR(Decode(piece, sum));
  }
  const double worth = WorthOf(piece);
  for (double& value : sum) value *= worth;
  // A stored attempt may have a ring without room, in which the noise would wrap the sum away.
  return noise_ != nullptr && !HasNoiseInRing() ? noise_->AddTo(piece, sum) : Status();
}

double MaskedSum::WorthOf(const Piece& piece) const {
  return grid_.Worth(numbers_.at(&piece.slot()), numbers_.size());
}

Status MaskedSum::Decode(const Piece& piece, std::span<double> values) const {
  thread_local std::vector<uint32_t> codes;
  codes.assign(values.size(), 0);
  if (HasNoiseInRing()) AddInSteps(values, WorthOf(piece), codes);
  RETURN_IF_ERROR(piece.Sum(values));
  for (size_t i = 0; i < values.size(); ++i)
    codes[i] += static_cast<uint32_t>(static_cast<uint64_t>(values[i]));
  secure_.masks().SubtractFrom(piece.position(), codes);
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = SignedValue(codes[i], grid_.accord.ring_bits());
  return {};
}

}  // namespace fedpress
