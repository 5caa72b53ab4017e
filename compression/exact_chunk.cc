#include "compression/exact_chunk.h"

#include <limits>
#include <utility>

#include "compression/codecs/built_in.h"
#include "core/errors.h"

namespace fedpress {
namespace {

// Puts step(word, base_word) into `out`, for each element.
template <typename Word, typename Step>
void CombineWords(ByteView words, ByteView base, MutableBytes out, Step step) {
  for (size_t at = 0; at < out.size(); at += sizeof(Word))
    Put<Word>(step(Load<Word>(words, at), Load<Word>(base, at)), out, at);
}

template <typename Step>
void Combine(DType dtype, ByteView words, ByteView base, MutableBytes out, Step step) {
  switch (SizeOf(dtype)) {
    case 1:
      return CombineWords<uint8_t>(words, base, out, step);
    case 2:
      return CombineWords<uint16_t>(words, base, out, step);
    case 4:
      return CombineWords<uint32_t>(words, base, out, step);
    default:
      return CombineWords<uint64_t>(words, base, out, step);
  }
}

// All ones if the highest bit is set, and otherwise zeros.
template <typename Word>
Word SignMask(Word word) {
  return static_cast<Word>(0 - (word >> (std::numeric_limits<Word>::digits - 1)));
}

// Between a float's sign and magnitude, and two's complement; it is its own inverse.
template <typename Word>
Word Ordered(Word word, bool is_float) {
  return is_float ? static_cast<Word>(word ^ (SignMask(word) >> 1)) : word;
}

// Differences become 0, 1, 2, 3 for 0, -1, 1, -2, as in Protocol Buffers' zigzag.
void TakeDifferences(DType dtype, ByteView values, ByteView base, MutableBytes out) {
  Combine(dtype, values, base, out,
          [is_float = IsFloating(dtype)]<typename Word>(Word to, Word from) {
            const auto step = static_cast<Word>(Ordered(to, is_float) - Ordered(from, is_float));
            return static_cast<Word>((step << 1) ^ SignMask(step));
          });
}

void AddDifferences(DType dtype, ByteView base, MutableBytes steps) {
  Combine(dtype, steps, base, steps,
          [is_float = IsFloating(dtype)]<typename Word>(Word coded, Word from) {
            const auto step = static_cast<Word>((coded >> 1) ^ (0 - (coded & 1)));
            return Ordered(static_cast<Word>(Ordered(from, is_float) + step), is_float);
          });
}

Result<std::string> Compress(const Chunk& chunk, ByteView values) {
  thread_local Buffer out(kMaxChunkBytes);
  ASSIGN_OR_RETURN(const auto plan,
                   MakeZstdCodec()->Plan({}, {.dtype = chunk.dtype, .bytes = values}));
  ASSIGN_OR_RETURN(const size_t size,
                   plan->Encode({.dtype = chunk.dtype, .count = chunk.count}, out.bytes()));
  return std::string(AsText(out.bytes().first(size)));
}

}  // namespace

bool IsExactCodec(CodecId codec) {
  return codec == IdOf(schema::CompressType::NO_COMPRESS) ||
         codec == IdOf(schema::CompressType::ZSTD) || codec == kDifferenceCodecId;
}

Result<ExactChunk> EncodeExactly(const Chunk& chunk, ByteView values, ByteView base) {
  ExactChunk best{IdOf(schema::CompressType::NO_COMPRESS), std::string(AsText(values))};
  const auto consider = [&](CodecId codec, ByteView words) -> Status {
    ASSIGN_OR_RETURN(std::string payload, Compress(chunk, words));
    if (payload.size() < best.payload.size()) best = {codec, std::move(payload)};
    return {};
  };
  RETURN_IF_ERROR(consider(IdOf(schema::CompressType::ZSTD), values));
  if (base.empty()) return best;
  thread_local Buffer steps;
  TakeDifferences(chunk.dtype, values, base, steps.Reset(values.size()));
  RETURN_IF_ERROR(consider(kDifferenceCodecId, steps.bytes()));
  return best;
}

Status DecodeExactly(const Chunk& chunk, const ChunkRecord& record, ByteView base,
                     MutableBytes out) {
  const bool is_difference = record.codec == kDifferenceCodecId;
  if (!IsExactCodec(record.codec) || (is_difference && base.empty()))
    return DataLoss("a chunk has the unexpected codec {}", record.codec);
  if (record.codec == IdOf(schema::CompressType::NO_COMPRESS))
    return NoCompression().codec->Decode(chunk, record.payload, out);
  RETURN_IF_ERROR(MakeZstdCodec()->Decode(chunk, record.payload, out));
  if (is_difference) AddDifferences(chunk.dtype, base, out);
  return {};
}

}  // namespace fedpress
