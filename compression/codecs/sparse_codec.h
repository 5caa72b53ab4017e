#ifndef FEDPRESS_COMPRESSION_CODECS_SPARSE_CODEC_H_
#define FEDPRESS_COMPRESSION_CODECS_SPARSE_CODEC_H_

#include <algorithm>

#include "compression/codecs/built_in.h"

namespace fedpress {

// The decoding half of a codec whose chunks are mostly zeros. `Format` has one function,
//
//   static Status Read(const Chunk& chunk, ByteView encoded, auto emit);
//
// which checks everything and calls emit(index, value) for finite values at ascending indexes.
// Validating and summing then take time in proportion to what was sent.
template <typename Format>
class SparseCodec : public Codec {
 public:
  Status Decode(const Chunk& chunk, ByteView encoded, MutableBytes out) const override {
    const std::span<float> values = AsMutable<float>(out);
    std::ranges::fill(values, 0.0F);
    return Format::Read(chunk, encoded, [values](size_t i, float value) { values[i] = value; });
  }

  Status Validate(const Chunk& chunk, ByteView encoded) const override {
    return Format::Read(chunk, encoded, [](size_t /*i*/, float /*value*/) {});
  }

  Status Accumulate(const Chunk& chunk, ByteView encoded, double weight,
                    std::span<double> sum) const override {
    return Format::Read(chunk, encoded, [=](size_t i, float value) { sum[i] += weight * value; });
  }
};

}  // namespace fedpress

#endif  // FEDPRESS_COMPRESSION_CODECS_SPARSE_CODEC_H_
