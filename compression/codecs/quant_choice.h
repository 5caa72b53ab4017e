// How `quant:block=auto` groups a tensor's values. docs/reference/codecs.md gives the rule and its
// effect.

#ifndef FEDPRESS_COMPRESSION_CODECS_QUANT_CHOICE_H_
#define FEDPRESS_COMPRESSION_CODECS_QUANT_CHOICE_H_

#include <span>
#include <vector>

#include "compression/codecs/quant_groups.h"
#include "compression/kernels/kernels.h"

namespace fedpress {

// Weighs the error of each grouping against the size of one tensor's ordinary values. It is the
// same for any number of bits, and on every CPU. Immutable.
class QuantChoice {
 public:
  struct Grouping {
    QuantGroups::Kind kind;
    uint32_t parameter;
    std::vector<kernels::Bounds> bounds;  // Of the groups in the chunk's window.
  };

  // From the tensor's values at PositionsToSample, which are finite.
  explicit QuantChoice(std::span<const float> sample);

  // Whether the tensor's own bounds do about as well as they do for Gaussian values.
  bool SuitsOneRange(kernels::Bounds bounds) const;

  // For a chunk of a tensor that they do not suit. Its bounds take at most one bit for each value.
  Grouping GroupingOf(const Chunk& chunk, std::span<const float> values) const;

 private:
  double mean_square_ = 0;
};

}  // namespace fedpress

#endif  // FEDPRESS_COMPRESSION_CODECS_QUANT_CHOICE_H_
