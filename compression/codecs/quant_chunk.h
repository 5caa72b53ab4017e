// The payload of one `quant` chunk. It states its own grouping, so the chunks of a tensor need not
// agree on one.

#ifndef FEDPRESS_COMPRESSION_CODECS_QUANT_CHUNK_H_
#define FEDPRESS_COMPRESSION_CODECS_QUANT_CHUNK_H_

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "compression/codecs/quant_groups.h"
#include "compression/kernels/kernels.h"
#include "core/bytes.h"

namespace fedpress {

class QuantChunk {
 public:
  // `bounds` are those of the groups in the chunk's window. Fails if they give no usable grid.
  static Result<QuantChunk> Of(const Chunk& chunk, QuantGroups groups, int bits,
                               std::span<const kernels::Bounds> bounds);

  // Checks the header, the size and the bounds. Any codes are valid.
  static Result<QuantChunk> Read(const Chunk& chunk, ByteView payload);

  // Writes the payload for the chunk's `values`, and says how long it is. With a seed they are
  // rounded at random, and otherwise to the nearest level.
  size_t Write(std::span<const float> values, std::optional<uint64_t> seed, MutableBytes out) const;

  // These take the payload that Read has checked.
  void Decode(ByteView payload, std::span<float> values) const;
  void Accumulate(ByteView payload, double weight, std::span<double> sum) const;

 private:
  QuantChunk(const Chunk& chunk, QuantGroups groups, int bits)
      : chunk_(chunk), groups_(std::move(groups)), bits_(bits) {}

  size_t CodesOffset() const;
  std::span<const int8_t> CodesIn(ByteView payload) const;  // Valid until this thread's next call.
  kernels::QuantGrid GridOf(size_t group) const;
  kernels::QuantGrids GridsOf(const QuantGroups::Run& run) const;

  Chunk chunk_;
  QuantGroups groups_;
  int bits_;

  // For each group in the window.
  std::vector<float> lows_;
  std::vector<float> highs_;
  std::vector<float> steps_;
};

}  // namespace fedpress

#endif  // FEDPRESS_COMPRESSION_CODECS_QUANT_CHUNK_H_
