// What `lowrank` needs beyond the public Codec interface, under which every chunk stands alone.
//
// Its factors belong to a whole tensor. They are a prelude in the first chunk, which the others
// need too. And all tensors of a message that have the same spec share one budget.

#ifndef FEDPRESS_COMPRESSION_CODECS_LOW_RANK_H_
#define FEDPRESS_COMPRESSION_CODECS_LOW_RANK_H_

#include <memory>

#include "compression/codec_spec.h"
#include "core/bytes.h"

namespace fedpress {

bool IsLowRank(CodecId id);
inline bool IsLowRank(const CodecSpec& spec) { return IsLowRank(spec.info.id); }

// For each value, in a spec of `lowrank`.
double BudgetBitsOf(const CodecSpec& spec);

// Like Codec::Plan, but the chunks may need the first.
Result<std::unique_ptr<ChunkEncoder>> PlanWithPrelude(const CodecSpec& spec,
                                                      const PlanInput& input);

// What a tensor's first chunk says about the others. Copies share it.
class Prelude {
 public:
  // Empty if the codec has no preludes.
  static Result<Prelude> Of(CodecId codec, const Chunk& first, ByteView payload);

  // For one who takes whole tensors' chunks in order: reads the prelude of each first chunk, and
  // gives the chunk's decoder.
  Result<const Codec*> Next(const CodecSpec& spec, const Chunk& chunk, ByteView payload);

  // What decodes this tensor's chunks, if they are in `codec`. It is valid while both are.
  const Codec& DecoderFor(const Codec* codec) const { return decoder_ ? *decoder_ : *codec; }

  size_t memory_bytes() const { return memory_bytes_; }

 private:
  std::shared_ptr<const Codec> decoder_;
  size_t memory_bytes_ = 0;
};

// Codec::Validate for a chunk that may need a prelude. Any valid prelude suits any valid chunk, so
// it needs none.
Status ValidateChunk(const CodecSpec& spec, const Chunk& chunk, ByteView payload);

}  // namespace fedpress

#endif  // FEDPRESS_COMPRESSION_CODECS_LOW_RANK_H_
