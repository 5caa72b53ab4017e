// The built-in codecs, one file each. docs/reference/formats.md gives their bytes.

#ifndef FEDPRESS_COMPRESSION_CODECS_BUILT_IN_H_
#define FEDPRESS_COMPRESSION_CODECS_BUILT_IN_H_

#include <algorithm>
#include <cmath>
#include <memory>

#include "compression/chunking.h"
#include "compression/kernels/kernels.h"
#include "core/bytes.h"
#include "core/errors.h"
#include "fedpress/codec.h"
#include "schema/compress_type_generated.h"

namespace fedpress {

std::shared_ptr<const Codec> MakeNoneCodec();
std::shared_ptr<const Codec> MakeDiffSparseQuantCodec();
std::shared_ptr<const Codec> MakeQuantCodec();
std::shared_ptr<const Codec> MakeFp16Codec();
std::shared_ptr<const Codec> MakeBf16Codec();
std::shared_ptr<const Codec> MakeThresholdCodec();
std::shared_ptr<const Codec> MakeTopKCodec();
std::shared_ptr<const Codec> MakeEntropyCodec();
std::shared_ptr<const Codec> MakeZstdCodec();
std::shared_ptr<const Codec> MakeLowRankCodec();

// A tensor of f32 values that are read a chunk at a time, where PlanInput has them all.
struct ChunkwiseInput {
  std::span<const int64_t> shape;
  uint64_t elements;
  uint64_t seed;
  ChunkReader read;
};

Result<std::unique_ptr<ChunkEncoder>> PlanQuant(const CodecParams& params, ChunkwiseInput input);

// Without `zero` and `block=auto`, which the first release refuses.
CodecParams QuantParamsForManifest(const CodecParams& params);

constexpr CodecId IdOf(schema::CompressType type) { return static_cast<CodecId>(type); }

// `rate` of `count`, to the nearest, and at least one.
inline uint64_t ShareOf(uint64_t count, double rate) {
  return std::max<uint64_t>(1,
                            static_cast<uint64_t>(std::round(rate * static_cast<double>(count))));
}

inline Result<kernels::QuantGrid> UsableGrid(kernels::Bounds bounds, int bits) {
  const auto grid = kernels::QuantGrid::Spanning(bounds, bits);
  if (grid.IsUsable()) return grid;
  return InvalidArgument("cannot quantize values from {} to {}", bounds.low, bounds.high);
}

inline Status CheckEncodedSize(ByteView encoded, size_t expected) {
  if (encoded.size() == expected) return {};
  return DataLoss("expected a chunk of {} bytes, got {}", expected, encoded.size());
}

}  // namespace fedpress

#endif  // FEDPRESS_COMPRESSION_CODECS_BUILT_IN_H_
