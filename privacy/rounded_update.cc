#include "privacy/rounded_update.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "compression/chunking.h"
#include "core/hash.h"
#include "privacy/noise.h"

namespace fedpress {
namespace {

double Beyond(double range, double value) { return value - std::clamp(value, -range, range); }

}  // namespace

RoundedUpdate::RoundedUpdate(std::vector<TensorView> tensors, Grid grid, uint64_t weight,
                             std::optional<double> clip_norm)
    : tensors_(std::move(tensors)),
      grid_(std::move(grid)),
      weight_(static_cast<double>(weight)),
      seed_(RandomId()) {
  if (grid_.rotation_span > 0) {
    std::vector<TensorType> types;
    types.reserve(tensors_.size());
    for (const TensorView& tensor : tensors_) types.push_back(tensor.type);
    rotation_.emplace(types, grid_.rotation_span, grid_.accord.attempt());
    held_.values.reserve(rotation_->largest_block());
  }
  if (clip_norm) shrink_ = ClipFactor(NormOf(tensors_), *clip_norm);
  // Rounding lengthens an update, so it is shrunk by that much and a growing margin until it fits.
  for (double margin = 0.002;; margin = std::min(2 * margin, 0.5)) {
    const double norm = Measure();
    const double factor = clip_norm ? ClipFactor(norm, *clip_norm) : 1;
    if (factor == 1) break;
    trim_ *= factor * (1 - margin);
  }
}

// Returns the norm of what the codes are worth.
double RoundedUpdate::Measure() {
  double count = 0;
  double clipped = 0;
  double squares = 0;
  double clipped_squares = 0;
  double code_squares = 0;
  std::vector<uint32_t> codes;
  for (size_t tensor = 0; tensor < tensors_.size(); ++tensor) {
    const double range = grid_.Range(tensor, tensors_.size());
    const double worth = grid_.Worth(tensor, tensors_.size()) / weight_;
    for (uint32_t index = 0; index < ChunkCount(tensors_[tensor].type); ++index) {
      const std::span<const double> values = ValuesOnGrid(tensor, index);
      count += static_cast<double>(values.size());
      for (const double value : values) {
        const double excess = Beyond(range, value);
        clipped += excess != 0 ? 1 : 0;
        squares += value * value;
        clipped_squares += excess * excess;
      }
      codes.resize(values.size());
      Round(tensor, index, values, codes);
      for (const uint32_t code : codes)
        code_squares += std::pow(static_cast<int32_t>(code) * worth, 2);
    }
  }
  norm_ = std::sqrt(squares);
  clipped_norm_ = std::sqrt(clipped_squares);
  clipped_share_ = clipped / std::max(1.0, count);
  return std::sqrt(code_squares);
}

void RoundedUpdate::Codes(size_t tensor, uint32_t index, std::span<uint32_t> codes) const {
  Round(tensor, index, ValuesOnGrid(tensor, index), codes);
}

void RoundedUpdate::Round(size_t tensor, uint32_t index, std::span<const double> values,
                          std::span<uint32_t> codes) const {
  const double range = grid_.Range(tensor, tensors_.size());
  const double per_value = weight_ / grid_.Worth(tensor, tensors_.size());
  const double levels = grid_.Levels(weight_);
  const uint64_t seed = Hash64(index, Hash64(tensor, seed_));
  for (size_t i = 0; i < values.size(); ++i) {
    const double chance = static_cast<double>(RandomBits(seed, i) >> 44) * 0x1p-20;
    const double level = std::floor(std::clamp(values[i], -range, range) * per_value + chance);
    codes[i] = static_cast<uint32_t>(static_cast<int32_t>(std::clamp(level, -levels, levels)));
  }
}

std::span<double> RoundedUpdate::Excess(size_t tensor, uint32_t index) const {
  if (rotation_) return FromBlock(tensor, index, /*excess=*/true);
  const std::span<double> values = ValuesOnGrid(tensor, index);
  const double range = grid_.Range(tensor, tensors_.size());
  for (double& value : values) value = Beyond(range, value);
  return values;
}

std::span<double> RoundedUpdate::ValuesOnGrid(size_t tensor, uint32_t index) const {
  if (rotation_) return FromBlock(tensor, index, /*excess=*/false);
  const std::span<double> values = ChunkValues(tensors_[tensor], index);
  for (double& value : values) value *= shrink_ * trim_;
  return values;
}

std::span<double> RoundedUpdate::FromBlock(size_t tensor, uint32_t index, bool excess) const {
  const Rotation::Place& place = rotation_->PlaceOf(tensor, index);
  Hold(place.block, excess);
  thread_local std::vector<double> values;
  values.assign(ChunkAt(tensors_[tensor].type, index).count, 0);
  const double unit = grid_.ranges[0] * (excess ? 1 : trim_);
  for (size_t i = 0; i < place.count; ++i) values[i] = unit * held_.values[place.offset + i];
  return values;
}

void RoundedUpdate::Hold(size_t block, bool excess) const {
  constexpr double kLargest = 1e30;  // So that no sum within the rotation overflows a float.
  if (held_.number == block && held_.is_excess == excess) return;
  const Rotation::Block& extent = rotation_->blocks()[block];
  held_.number = block;
  held_.is_excess = excess;
  held_.values.resize(extent.values);
  const double scale = shrink_ / grid_.ranges[0];
  for (size_t chunk = extent.first_chunk; chunk < extent.first_chunk + extent.chunks; ++chunk) {
    const Rotation::Place& place = rotation_->PlaceOf(chunk);
    const std::span<const double> values = ChunkValues(tensors_[place.tensor], place.index);
    for (size_t i = 0; i < place.count; ++i) {
      held_.values[place.offset + i] =
          static_cast<float>(std::clamp(values[i] * scale, -kLargest, kLargest));
    }
  }
  rotation_->Apply(block, std::span(held_.values));
  if (!excess) return;
  for (float& value : held_.values) value = static_cast<float>(Beyond(1, value * trim_));
  rotation_->Undo(block, std::span(held_.values));
}

}  // namespace fedpress
