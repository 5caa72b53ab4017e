// `fp16` and `bf16`: 16-bit floats.

#include <cmath>

#include "compression/codecs/built_in.h"
#include "compression/kernels/magnitudes.h"
#include "core/float16.h"
#include "core/numeric.h"
#include "core/tensor_type.h"

namespace fedpress {
namespace {

// The top half of the f32, which is what BigDL's "fp16" keeps.
constexpr BFloat16 Truncate(float value) {
  return {static_cast<uint16_t>(std::bit_cast<uint32_t>(value) >> 16)};
}

template <auto kNarrow>
class HalfEncoder final : public ChunkEncoder {
 public:
  // `precision` is the largest error, relative to the value.
  static Result<std::unique_ptr<ChunkEncoder>> Plan(const PlanInput& input, DType dtype,
                                                    double precision) {
    ASSIGN_OR_RETURN(const kernels::Bounds bounds, kernels::FiniteBounds(input.floats()));
    const float largest = kernels::LargestMagnitude(bounds);
    if (!std::isfinite(kNarrow(largest).ToFloat())) {
      return InvalidArgument("the magnitude {} is beyond the range of {}", largest, NameOf(dtype));
    }
    const double smallest_normal = dtype == DType::kF16 ? 0x1p-14 : 0x1p-126;
    return std::make_unique<HalfEncoder>(input.floats(),
                                         precision * std::max<double>(largest, smallest_normal));
  }

  HalfEncoder(std::span<const float> values, double error_bound)
      : values_(values), error_bound_(error_bound) {}

  Result<size_t> Encode(const Chunk& chunk, MutableBytes out) const override {
    const std::span<const float> values = values_.subspan(chunk.first, chunk.count);
    const std::span<uint16_t> halves = AsMutable<uint16_t>(out);
    for (size_t i = 0; i < values.size(); ++i) halves[i] = kNarrow(values[i]).bits;
    return 2 * chunk.count;
  }

  double ErrorBound() const override { return error_bound_; }

 private:
  std::span<const float> values_;
  double error_bound_;
};

template <DType kDType>
class HalfCodec : public Codec {
 public:
  Status Decode(const Chunk& chunk, ByteView encoded, MutableBytes out) const override {
    RETURN_IF_ERROR(CheckEncodedSize(encoded, 2 * chunk.count));
    Convert(kDType, encoded, DType::kF32, out);
    return {};
  }

  Status Validate(const Chunk& chunk, ByteView encoded) const override {
    RETURN_IF_ERROR(CheckEncodedSize(encoded, 2 * chunk.count));
    return CheckFinite(kDType, encoded);
  }
};

class Fp16Codec final : public HalfCodec<DType::kF16> {
 public:
  CodecInfo Info() const override {
    return {IdOf(schema::CompressType::FP16), "fp16", "IEEE half precision, to nearest"};
  }

  Result<CodecTraits> Check(const CodecParams& params) const override {
    RETURN_IF_ERROR(params.AllowOnly({}));
    return CodecTraits{};
  }

  Result<std::unique_ptr<ChunkEncoder>> Plan(const CodecParams& /*params*/,
                                             const PlanInput& input) const override {
    return HalfEncoder<Float16::Nearest>::Plan(input, DType::kF16, 0x1p-11);
  }
};

class Bf16Codec final : public HalfCodec<DType::kBF16> {
 public:
  CodecInfo Info() const override {
    return {IdOf(schema::CompressType::BF16), "bf16", "bfloat16, with round=nearest or truncate"};
  }

  Result<CodecTraits> Check(const CodecParams& params) const override {
    RETURN_IF_ERROR(params.AllowOnly({"round"}));
    RETURN_IF_ERROR(Rounding(params).status());
    return CodecTraits{};
  }

  Result<std::unique_ptr<ChunkEncoder>> Plan(const CodecParams& params,
                                             const PlanInput& input) const override {
    ASSIGN_OR_RETURN(const std::string rounding, Rounding(params));
    return rounding == "truncate"
               ? HalfEncoder<Truncate>::Plan(input, DType::kBF16, 0x1p-7)
               : HalfEncoder<BFloat16::Nearest>::Plan(input, DType::kBF16, 0x1p-8);
  }

 private:
  static Result<std::string> Rounding(const CodecParams& params) {
    return params.Choice("round", {"nearest", "truncate"});
  }
};

}  // namespace

std::shared_ptr<const Codec> MakeFp16Codec() { return std::make_shared<Fp16Codec>(); }
std::shared_ptr<const Codec> MakeBf16Codec() { return std::make_shared<Bf16Codec>(); }

}  // namespace fedpress
