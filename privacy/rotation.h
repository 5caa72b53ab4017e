// A random rotation of an update, which spreads its norm evenly over its values so that a narrow
// grid holds them all (Suresh et al. 2017). schema/secure.fbs defines it.

#ifndef FEDPRESS_PRIVACY_ROTATION_H_
#define FEDPRESS_PRIVACY_ROTATION_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "core/tensor_type.h"

namespace fedpress {

// The update is cut into blocks of whole chunks, without regard to tensors, and each is rotated on
// its own. So both ends need room for one block only. Thread-safe.
class Rotation {
 public:
  static constexpr uint64_t kLargestSpan = 1 << 22;

  // The span at which an update of this norm stays within `range`, even if all of it lies in one
  // block; as far as kLargestSpan allows. 0 if it does so as it is.
  static uint64_t SpanFor(double norm, double range);

  // Where a chunk's values lie in its block. One that is not floating has none there.
  struct Place {
    size_t tensor;
    uint32_t index;
    size_t block;
    size_t offset;
    size_t count;
  };

  struct Block {
    size_t first_chunk;  // Among all of the update's.
    size_t chunks;
    size_t values;
  };

  // Each block has at least `span` values, unless it is the only one, and fewer than twice that
  // and a chunk.
  Rotation(std::span<const TensorType> tensors, uint64_t span, uint64_t seed);

  const std::vector<Block>& blocks() const { return blocks_; }
  size_t largest_block() const;  // In values.

  const Place& PlaceOf(size_t chunk) const { return places_[chunk]; }
  const Place& PlaceOf(size_t tensor, uint32_t index) const {
    return places_[first_chunks_[tensor] + index];
  }

  // `values` are all of the block's, as float or double.
  template <typename T>
  void Apply(size_t block, std::span<T> values) const;
  template <typename T>
  void Undo(size_t block, std::span<T> values) const;

 private:
  uint64_t seed_;
  std::vector<Block> blocks_;
  std::vector<Place> places_;
  std::vector<size_t> first_chunks_;  // By tensor.
};

}  // namespace fedpress

#endif  // FEDPRESS_PRIVACY_ROTATION_H_
