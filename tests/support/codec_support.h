#ifndef FEDPRESS_TESTS_SUPPORT_CODEC_SUPPORT_H_
#define FEDPRESS_TESTS_SUPPORT_CODEC_SUPPORT_H_

#include <functional>
#include <string>
#include <vector>

#include <hwy/targets.h>

#include "compression/chunking.h"
#include "compression/codecs/low_rank.h"
#include "core/errors.h"
#include "tests/support/support.h"

namespace fedpress {

// Runs `check` once with each SIMD target that this CPU can run.
inline void OnEveryTarget(const std::function<void()>& check) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    check();
  }
  hwy::SetSupportedTargetsForTest(0);
}

// An f32 tensor after a trip through a codec.
struct RoundTrip {
  static Result<RoundTrip> Of(const std::string& text, const std::vector<float>& values,
                              Shape shape = {}, uint64_t seed = 1, CodecState* state = nullptr,
                              const CodecRegistry& registry = {}) {
    ASSIGN_OR_RETURN(const CodecSpec spec, ParseCodecSpec(text, registry));
    if (shape.empty() && values.size() != 1) shape = {std::ssize(values)};
    RoundTrip trip{spec, *TensorType::Of(DType::kF32, shape)};
    ASSIGN_OR_RETURN(const TensorEncoder encoder,
                     TensorEncoder::Plan(spec, {trip.type, DType::kF32,
                                                std::as_bytes(std::span(values)), seed, state}));
    trip.decoded.resize(values.size());
    Prelude prelude;
    for (uint32_t index = 0; index < encoder.chunk_count(); ++index) {
      ASSIGN_OR_RETURN(const ByteView payload, encoder.Encode(index));
      trip.chunks.emplace_back(AsText(payload));
      trip.bytes += payload.size();
      trip.error_bound = encoder.plan().ErrorBound();
      trip.residual_limit = encoder.plan().ResidualLimit();
      const Chunk chunk = encoder.chunk(index);
      RETURN_IF_ERROR(ValidateChunk(spec, chunk, AsBytes(trip.chunks.back())));
      ASSIGN_OR_RETURN(const Codec* decoder,
                       prelude.Next(spec, chunk, AsBytes(trip.chunks.back())));
      RETURN_IF_ERROR(decoder->Decode(
          chunk, AsBytes(trip.chunks.back()),
          Slice(std::as_writable_bytes(std::span(trip.decoded)), DType::kF32, chunk)));
    }
    return trip;
  }

  CodecSpec spec;
  TensorType type;
  std::vector<std::string> chunks;
  std::vector<float> decoded;
  size_t bytes = 0;
  double error_bound = 0;
  double residual_limit = 0;
};

}  // namespace fedpress

#endif  // FEDPRESS_TESTS_SUPPORT_CODEC_SUPPORT_H_
