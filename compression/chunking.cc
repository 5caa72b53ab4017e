#include "compression/chunking.h"

#include <algorithm>

#include "compression/codecs/low_rank.h"
#include "core/errors.h"
#include "core/numeric.h"

namespace fedpress {

uint32_t ChunkCount(const TensorType& type) {
  return static_cast<uint32_t>((UnitsIn(type) + kChunkElements - 1) / kChunkElements);
}

Chunk ChunkAt(const TensorType& type, uint32_t index) {
  const uint64_t first = uint64_t{index} * kChunkElements;
  return {type.dtype(), type.shape(), first,
          static_cast<size_t>(std::min<uint64_t>(kChunkElements, UnitsIn(type) - first))};
}

Chunk CodedChunkAt(const TensorType& type, uint32_t index, const CodecInfo& codec) {
  Chunk chunk = ChunkAt(type, index);
  if (!codec.lossless) chunk.dtype = DType::kF32;
  return chunk;
}

Status DecodeChunk(const Codec& codec, const Chunk& chunk, ByteView payload, DType dtype,
                   MutableBytes out) {
  if (chunk.dtype == dtype) return codec.Decode(chunk, payload, out);
  thread_local Buffer decoded;
  RETURN_IF_ERROR(codec.Decode(chunk, payload, decoded.Reset(chunk.decoded_bytes())));
  Convert(chunk.dtype, decoded.bytes(), dtype, out);
  return {};
}

Status ApplyPatchChunk(const Codec& codec, const Chunk& chunk, ByteView payload, DType dtype,
                       MutableBytes target) {
  thread_local Buffer step;
  RETURN_IF_ERROR(DecodeChunk(codec, chunk, payload, dtype, step.Reset(target.size())));
  Add(dtype, target, step.bytes());
  return {};
}

Result<TensorEncoder> TensorEncoder::Unplanned(const CodecSpec& spec, const TensorType& type) {
  if (!spec.info.lossless && !IsFloating(type.dtype())) {
    return InvalidArgument("codec \"{}\" is lossy and takes only floating tensors, got {}",
                           spec.info.name, type.ToString());
  }
  TensorEncoder encoder;
  encoder.type_ = std::make_unique<TensorType>(
      WithDType(type, spec.info.lossless ? type.dtype() : DType::kF32));
  return encoder;
}

Result<TensorEncoder> TensorEncoder::Plan(const CodecSpec& spec, const Input& input) {
  ASSIGN_OR_RETURN(TensorEncoder encoder, Unplanned(spec, input.type));
  const DType coded = encoder.type_->dtype();
  if (encoder.chunk_count() == 0) return encoder;

  // Built-in codecs find non-finite f32 values in the pass that they make anyway.
  const bool checks_itself = spec.info.id < kFirstPluginCodecId && input.held_as == coded;
  if (!spec.info.lossless && !checks_itself) {
    RETURN_IF_ERROR(CheckFinite(input.held_as, input.values, coded));
  }
  ByteView values = input.values;
  if (input.held_as != coded) {
    Convert(input.held_as, values, coded, encoder.converted_.Reset(encoder.type_->bytes()));
    values = encoder.converted_.bytes();
  }
  CodecState first_use{};
  const PlanInput tensor{.dtype = coded,
                         .shape = encoder.type_->shape(),
                         .bytes = values,
                         .seed = input.seed,
                         .state = input.state != nullptr ? *input.state : first_use};
  ASSIGN_OR_RETURN(encoder.plan_, PlanWithPrelude(spec, tensor));
  return encoder;
}

Result<ByteView> TensorEncoder::Encode(uint32_t index) const {
  thread_local Buffer payload(kMaxChunkBytes);
  ASSIGN_OR_RETURN(const size_t size, plan_->Encode(chunk(index), payload.bytes()));
  if (size > payload.size()) {
    return Internal("a chunk may have {} bytes, but the codec claims {}", payload.size(), size);
  }
  return ByteView(payload.bytes()).first(size);
}

}  // namespace fedpress
