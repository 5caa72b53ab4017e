// Between tensors and codecs: the grid of chunks, and the dtype that a codec works in.

#ifndef FEDPRESS_COMPRESSION_CHUNKING_H_
#define FEDPRESS_COMPRESSION_CHUNKING_H_

#include <array>
#include <functional>
#include <memory>

#include "compression/codec_spec.h"
#include "core/bytes.h"
#include "core/tensor_type.h"

namespace fedpress {

using CodecState = std::array<std::byte, kCodecStateBytes>;

// Gives one chunk of a tensor's values, aligned, and valid until this thread's next call.
using ChunkReader = std::function<Result<ByteView>(uint32_t index)>;

// Elements, or bytes for an opaque dtype.
inline uint64_t UnitsIn(const TensorType& type) { return type.bytes() / SizeOf(type.dtype()); }

// An empty tensor has no chunks.
uint32_t ChunkCount(const TensorType& type);

// The chunk in the tensor's own dtype. It points to the shape in `type`.
Chunk ChunkAt(const TensorType& type, uint32_t index);

// The chunk as the codec sees it: in f32, unless the codec is lossless.
Chunk CodedChunkAt(const TensorType& type, uint32_t index, const CodecInfo& codec);

// The chunk's part of a whole tensor that is held as `dtype`.
template <typename Byte>
std::span<Byte> Slice(std::span<Byte> tensor, DType dtype, const Chunk& chunk) {
  return tensor.subspan(chunk.first * SizeOf(dtype), chunk.count * SizeOf(dtype));
}

// Decodes a chunk from CodedChunkAt into `out`, which is aligned and holds its values as `dtype`.
Status DecodeChunk(const Codec& codec, const Chunk& chunk, ByteView payload, DType dtype,
                   MutableBytes out);

// The same, but adds the values to those in `target`, which are f32 or f64. Server and clients both
// apply patches with this, and so get the same bits.
Status ApplyPatchChunk(const Codec& codec, const Chunk& chunk, ByteView payload, DType dtype,
                       MutableBytes target);

// One tensor, planned. Threads may encode its chunks at once.
class TensorEncoder {
 public:
  struct Input {
    TensorType type;  // What the receiver is to get.
    DType held_as;    // The dtype of `values`: that of `type`, or another floating one.
    ByteView values;  // Aligned; must outlive the encoder.
    uint64_t seed = 0;
    CodecState* state = nullptr;  // Updated by the plan. Null stands for a first use.
  };

  // A lossy codec refuses NaN, infinity, and values that f32 cannot hold. Decode the chunks through
  // a Prelude.
  static Result<TensorEncoder> Plan(const CodecSpec& spec, const Input& input);

  // Whether the codec can do without the whole tensor in memory. Those that can keep no state.
  static bool CanPlanChunkwise(const CodecSpec& spec);

  // For such a codec, and a tensor that is not empty. It gives the same bytes as Plan, but may find
  // a bad value only when it encodes that chunk. `read` gives values in the dtype of `type`.
  static Result<TensorEncoder> PlanChunkwise(const CodecSpec& spec, const TensorType& type,
                                             ChunkReader read, uint64_t seed);

  uint32_t chunk_count() const { return ChunkCount(*type_); }
  Chunk chunk(uint32_t index) const { return ChunkAt(*type_, index); }

  // The chunk's payload, valid until this thread's next call.
  Result<ByteView> Encode(uint32_t index) const;

  // Only for a tensor that is not empty.
  const ChunkEncoder& plan() const { return *plan_; }

 private:
  TensorEncoder() = default;
  static Result<TensorEncoder> Unplanned(const CodecSpec& spec, const TensorType& type);

  std::unique_ptr<TensorType> type_;  // In the codec's dtype. The plan points to its shape.
  Buffer converted_;
  std::unique_ptr<ChunkEncoder> plan_;
};

}  // namespace fedpress

#endif  // FEDPRESS_COMPRESSION_CHUNKING_H_
