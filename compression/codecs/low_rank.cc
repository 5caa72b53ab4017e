// `lowrank`: a tensor's leading singular components, and then the largest of what they leave.
//
// Training moves a layer mostly along a few directions, so at low rates this removes far more error
// than coding values one by one does. compression/low_rank/ has the parts.

#include "compression/codecs/low_rank.h"

#include <optional>
#include <utility>

#include "compression/codecs/built_in.h"
#include "compression/low_rank/budget.h"

namespace fedpress {
namespace {

using low_rank::Factors;
using low_rank::Payload;

Result<double> BitsOf(const CodecParams& params) { return params.Number("bits", 0.25, 0.001, 8); }

// Finding the step has encoded every chunk already.
class FinishedEncoder final : public ChunkEncoder {
 public:
  explicit FinishedEncoder(low_rank::CodedTensor coded) : coded_(std::move(coded)) {}

  Result<size_t> Encode(const Chunk& chunk, MutableBytes out) const override {
    const std::string& payload = coded_.payloads.at(chunk.first / kChunkElements);
    Copy(AsBytes(payload), out);
    return payload.size();
  }

  double ErrorBound() const override { return coded_.error_bound; }

 private:
  low_rank::CodedTensor coded_;
};

Result<std::unique_ptr<ChunkEncoder>> PlanAs(Shape shape, double bits, const PlanInput& input) {
  ASSIGN_OR_RETURN(TensorType type, TensorType::Of(DType::kF32, std::move(shape)));
  const low_rank::Source source{"", std::move(type), input.seed,
                                [&](Buffer& /*memory*/) { return input.bytes; }};
  ASSIGN_OR_RETURN(auto coded, low_rank::EncodeWithinBudget({&source, 1}, bits));
  return std::make_unique<FinishedEncoder>(std::move(coded[0]));
}

Result<Factors> FactorsIn(const Payload& payload, const Chunk& first) {
  if (!payload.has_factors) return Factors();
  return Factors::Decode(low_rank::MatrixShape::Of(first.shape), payload.step, payload.factors);
}

class LowRankCodec final : public Codec {
 public:
  // With `factors`, it decodes only the chunks of their tensor.
  explicit LowRankCodec(std::optional<Factors> factors = std::nullopt)
      : factors_(std::move(factors)) {}

  CodecInfo Info() const override {
    return {IdOf(schema::CompressType::LOW_RANK), "lowrank",
            "low-rank factors and a sparse rest, at bits=0.001 to 8 per value"};
  }

  Result<CodecTraits> Check(const CodecParams& params) const override {
    RETURN_IF_ERROR(params.AllowOnly({"bits"}));
    RETURN_IF_ERROR(BitsOf(params).status());
    return CodecTraits{.updates_only = true};
  }

  // A vector has no factors, so its chunks stand alone.
  Result<std::unique_ptr<ChunkEncoder>> Plan(const CodecParams& params,
                                             const PlanInput& input) const override {
    ASSIGN_OR_RETURN(const double bits, BitsOf(params));
    const bool is_one_chunk = input.floats().size() <= kChunkElements;
    return PlanAs(is_one_chunk ? Shape(input.shape.begin(), input.shape.end())
                               : Shape{std::ssize(input.floats())},
                  bits, input);
  }

  Status Decode(const Chunk& chunk, ByteView encoded, MutableBytes out) const override {
    ASSIGN_OR_RETURN(const ByteView values, Values(chunk, encoded));
    Copy(values, out);
    return {};
  }

  Status Accumulate(const Chunk& chunk, ByteView encoded, double weight,
                    std::span<double> sum) const override {
    ASSIGN_OR_RETURN(const ByteView values, Values(chunk, encoded));
    kernels::AddScaled(values, weight, sum);
    return {};
  }

 private:
  // Valid until this thread's next call.
  Result<ByteView> Values(const Chunk& chunk, ByteView encoded) const {
    ASSIGN_OR_RETURN(const Payload payload, Payload::Parse(chunk, encoded));
    const bool has_prelude = payload.has_factors && factors_;
    if (payload.has_factors && !factors_ && chunk.first > 0)
      return FailedPrecondition("this chunk can be decoded only with its tensor's first");
    ASSIGN_OR_RETURN(const Factors own, has_prelude ? Factors() : FactorsIn(payload, chunk));
    thread_local low_rank::Rest rest;
    RETURN_IF_ERROR(rest.Decode(chunk.count, payload.rest));

    const std::span<float> values =
        (has_prelude ? *factors_ : own).Product(chunk.first, chunk.count);
    if (const float centre = rest.centre; centre != 0) {
      for (float& value : values) value += centre;
    }
    for (const auto entry : rest.entries) values[entry.index] += rest.ValueOf(entry, payload.step);
    return std::as_bytes(values);
  }

  std::optional<Factors> factors_;
};

}  // namespace

std::shared_ptr<const Codec> MakeLowRankCodec() { return std::make_shared<LowRankCodec>(); }

bool IsLowRank(CodecId id) { return id == IdOf(schema::CompressType::LOW_RANK); }

double BudgetBitsOf(const CodecSpec& spec) { return *BitsOf(spec.params); }

Result<std::unique_ptr<ChunkEncoder>> PlanWithPrelude(const CodecSpec& spec,
                                                      const PlanInput& input) {
  if (!IsLowRank(spec)) return spec.codec->Plan(spec.params, input);
  return PlanAs({input.shape.begin(), input.shape.end()}, BudgetBitsOf(spec), input);
}

Result<Prelude> Prelude::Of(CodecId codec, const Chunk& first, ByteView payload) {
  Prelude prelude;
  if (!IsLowRank(codec)) return prelude;
  ASSIGN_OR_RETURN(const Payload parts, Payload::Parse(first, payload));
  ASSIGN_OR_RETURN(Factors factors, FactorsIn(parts, first));
  prelude.memory_bytes_ = sizeof(LowRankCodec) + factors.memory_bytes();
  prelude.decoder_ = std::make_shared<LowRankCodec>(std::move(factors));
  return prelude;
}

Result<const Codec*> Prelude::Next(const CodecSpec& spec, const Chunk& chunk, ByteView payload) {
  if (chunk.first == 0) {
    ASSIGN_OR_RETURN(*this, Of(spec.info.id, chunk, payload));
  }
  return &DecoderFor(spec.codec.get());
}

Status ValidateChunk(const CodecSpec& spec, const Chunk& chunk, ByteView payload) {
  if (!IsLowRank(spec)) return spec.codec->Validate(chunk, payload);
  ASSIGN_OR_RETURN(const Payload parts, Payload::Parse(chunk, payload));
  if (chunk.first == 0) RETURN_IF_ERROR(FactorsIn(parts, chunk).status());
  return low_rank::Rest().Decode(chunk.count, parts.rest);
}

}  // namespace fedpress
