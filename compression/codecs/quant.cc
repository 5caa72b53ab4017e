// `quant`: min-max quantization to 8 bits, with the arithmetic of MindSpore Federated's QUANT.

#include "compression/codecs/built_in.h"
#include "compression/kernels/kernels.h"
#include "core/numeric.h"

namespace fedpress {
namespace {

using kernels::Bounds;
using kernels::QuantGrid;

constexpr int kBits = 8;

Result<QuantGrid> GridFor(Bounds bounds) {
  const QuantGrid grid = QuantGrid::Spanning(bounds, kBits);
  if (grid.IsUsable()) return grid;
  return InvalidArgument("cannot quantize values from {} to {}", bounds.low, bounds.high);
}

class QuantEncoder final : public ChunkEncoder {
 public:
  QuantEncoder(std::span<const float> values, Bounds bounds) : values_(values), bounds_(bounds) {}

  Result<size_t> Encode(const Chunk& chunk, MutableBytes out) const override {
    Put(bounds_, out);
    kernels::Quantize(values_.subspan(chunk.first, chunk.count),
                      QuantGrid::Spanning(bounds_, kBits),
                      AsMutable<int8_t>(out.subspan(sizeof(Bounds), chunk.count)));
    return sizeof(Bounds) + chunk.count;
  }

  double ErrorBound() const override { return QuantGrid::Spanning(bounds_, kBits).ErrorBound(); }

 private:
  std::span<const float> values_;
  Bounds bounds_;
};

class QuantCodec final : public Codec {
 public:
  CodecInfo Info() const override {
    return {IdOf(schema::CompressType::QUANT), "quant", "min-max quantization to 8 bits"};
  }

  Result<CodecTraits> Check(const CodecParams& params) const override {
    RETURN_IF_ERROR(params.AllowOnly({}));
    return CodecTraits{};
  }

  Result<std::unique_ptr<ChunkEncoder>> Plan(const CodecParams& /*params*/,
                                             const PlanInput& input) const override {
    const Bounds bounds = kernels::MinMax(input.floats());
    RETURN_IF_ERROR(CheckFinite(DType::kF32, std::as_bytes(std::span(&bounds, 1))));
    RETURN_IF_ERROR(GridFor(bounds).status());
    return std::make_unique<QuantEncoder>(input.floats(), bounds);
  }

  Status Decode(const Chunk& chunk, ByteView encoded, MutableBytes out) const override {
    ASSIGN_OR_RETURN(const QuantGrid grid, ReadGrid(chunk, encoded));
    kernels::Dequantize(Codes(encoded), grid, AsMutable<float>(out));
    return {};
  }

  Status Validate(const Chunk& chunk, ByteView encoded) const override {
    return ReadGrid(chunk, encoded).status();
  }

  Status Accumulate(const Chunk& chunk, ByteView encoded, double weight,
                    std::span<double> sum) const override {
    ASSIGN_OR_RETURN(const QuantGrid grid, ReadGrid(chunk, encoded));
    kernels::AddDequantized(Codes(encoded), grid, weight, sum);
    return {};
  }

 private:
  static Result<QuantGrid> ReadGrid(const Chunk& chunk, ByteView encoded) {
    RETURN_IF_ERROR(CheckEncodedSize(encoded, sizeof(Bounds) + chunk.count));
    return GridFor(Load<Bounds>(encoded));
  }

  static std::span<const int8_t> Codes(ByteView encoded) {
    return As<int8_t>(encoded.subspan(sizeof(Bounds)));
  }
};

}  // namespace

std::shared_ptr<const Codec> MakeQuantCodec() { return std::make_shared<QuantCodec>(); }

}  // namespace fedpress
