// `fp16` and `bf16`: 16-bit floats.

#include <algorithm>
#include <array>

#include "compression/codecs/built_in.h"
#include "compression/kernels/halves.h"
#include "compression/kernels/magnitudes.h"
#include "core/numeric.h"
#include "core/tensor_type.h"

namespace fedpress {
namespace {

using kernels::Narrowing;

class HalfEncoder final : public ChunkEncoder {
 public:
  // `precision` is the largest error, relative to the value.
  static Result<std::unique_ptr<ChunkEncoder>> Plan(const PlanInput& input, Narrowing how,
                                                    double precision) {
    const DType dtype = how == Narrowing::kF16 ? DType::kF16 : DType::kBF16;
    ASSIGN_OR_RETURN(const kernels::Bounds bounds, kernels::FiniteBounds(input.floats()));
    const float largest = kernels::LargestMagnitude(bounds);
    std::array<std::byte, 2> half{};
    kernels::Narrow(std::span(&largest, 1), how, half);
    if (!kernels::AreFiniteHalves(dtype, half)) {
      return InvalidArgument("the magnitude {} is beyond the range of {}", largest, NameOf(dtype));
    }
    const double smallest_normal = dtype == DType::kF16 ? 0x1p-14 : 0x1p-126;
    return std::make_unique<HalfEncoder>(input.floats(), how,
                                         precision * std::max<double>(largest, smallest_normal));
  }

  HalfEncoder(std::span<const float> values, Narrowing how, double error_bound)
      : values_(values), how_(how), error_bound_(error_bound) {}

  Result<size_t> Encode(const Chunk& chunk, MutableBytes out) const override {
    kernels::Narrow(values_.subspan(chunk.first, chunk.count), how_, out);
    return 2 * chunk.count;
  }

  double ErrorBound() const override { return error_bound_; }

 private:
  std::span<const float> values_;
  Narrowing how_;
  double error_bound_;
};

template <DType kDType>
class HalfCodec : public Codec {
 public:
  Status Decode(const Chunk& chunk, ByteView encoded, MutableBytes out) const override {
    RETURN_IF_ERROR(CheckEncodedSize(encoded, 2 * chunk.count));
    kernels::WidenHalves(kDType, encoded, AsMutable<float>(out));
    return {};
  }

  Status Validate(const Chunk& chunk, ByteView encoded) const override {
    RETURN_IF_ERROR(CheckEncodedSize(encoded, 2 * chunk.count));
    return kernels::AreFiniteHalves(kDType, encoded) ? Status() : CheckFinite(kDType, encoded);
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
    return HalfEncoder::Plan(input, Narrowing::kF16, 0x1p-11);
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
    return rounding == "truncate" ? HalfEncoder::Plan(input, Narrowing::kTruncatedBF16, 0x1p-7)
                                  : HalfEncoder::Plan(input, Narrowing::kBF16, 0x1p-8);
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
