// Chunks that arrive bit for bit: whole, or as their difference from values that the receiver has.
//
// A difference is taken between the elements as whole numbers, in an order in which floats that are
// close are close too. A small step then leaves the high bytes zero, which `zstd` makes use of.

#ifndef FEDPRESS_COMPRESSION_EXACT_CHUNK_H_
#define FEDPRESS_COMPRESSION_EXACT_CHUNK_H_

#include "compression/frame.h"
#include "schema/compress_type_generated.h"

namespace fedpress {

inline constexpr auto kDifferenceCodecId = static_cast<CodecId>(schema::CompressType::DIFFERENCE);

// Whether EncodeExactly may have given a record this codec.
bool IsExactCodec(CodecId codec);

struct ExactChunk {
  CodecId codec = 0;
  std::string payload;
};

// In whichever form is smallest. `base` is empty, or as long as `values`.
Result<ExactChunk> EncodeExactly(const Chunk& chunk, ByteView values, ByteView base);

// `out` has the chunk's size, and so has `base` unless it is empty.
Status DecodeExactly(const Chunk& chunk, const ChunkRecord& record, ByteView base,
                     MutableBytes out);

}  // namespace fedpress

#endif  // FEDPRESS_COMPRESSION_EXACT_CHUNK_H_
