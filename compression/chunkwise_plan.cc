// Planning a tensor that is read a chunk at a time, which the public Codec interface cannot do.

#include <limits>
#include <utility>

#include "compression/chunking.h"
#include "compression/codecs/built_in.h"
#include "core/numeric.h"

namespace fedpress {
namespace {

using schema::CompressType;

bool CodesEachChunkAlone(CodecId id) {
  return id == IdOf(CompressType::NO_COMPRESS) || id == IdOf(CompressType::ZSTD) ||
         id == IdOf(CompressType::FP16) || id == IdOf(CompressType::BF16);
}

// Plans each chunk as a tensor of its own.
class EachChunkAlone final : public ChunkEncoder {
 public:
  EachChunkAlone(CodecSpec spec, ChunkReader read)
      : spec_(std::move(spec)), read_(std::move(read)) {}

  Result<size_t> Encode(const Chunk& chunk, MutableBytes out) const override {
    ASSIGN_OR_RETURN(const ByteView values,
                     read_(static_cast<uint32_t>(chunk.first / kChunkElements)));
    const std::array shape = {static_cast<int64_t>(chunk.count)};
    CodecState unused{};
    ASSIGN_OR_RETURN(const auto plan,
                     spec_.codec->Plan(spec_.params, {chunk.dtype, shape, values, 0, unused}));
    return plan->Encode({chunk.dtype, shape, 0, chunk.count}, out);
  }

  double ErrorBound() const override { return std::numeric_limits<double>::infinity(); }

 private:
  CodecSpec spec_;
  ChunkReader read_;
};

ChunkReader AsFloats(ChunkReader read, DType dtype) {
  return [read = std::move(read), dtype](uint32_t index) -> Result<ByteView> {
    ASSIGN_OR_RETURN(const ByteView values, read(index));
    RETURN_IF_ERROR(CheckFinite(dtype, values, DType::kF32));
    thread_local Buffer floats;
    Convert(dtype, values, DType::kF32,
            floats.Reset(values.size() / SizeOf(dtype) * sizeof(float)));
    return std::as_const(floats).bytes();
  };
}

}  // namespace

bool TensorEncoder::CanPlanChunkwise(const CodecSpec& spec) {
  return spec.info.id == IdOf(CompressType::QUANT) || CodesEachChunkAlone(spec.info.id);
}

Result<TensorEncoder> TensorEncoder::PlanChunkwise(const CodecSpec& spec, const TensorType& type,
                                                   ChunkReader read, uint64_t seed) {
  ASSIGN_OR_RETURN(TensorEncoder encoder, Unplanned(spec, type));
  if (encoder.type_->dtype() != type.dtype()) read = AsFloats(std::move(read), type.dtype());
  if (CodesEachChunkAlone(spec.info.id)) {
    encoder.plan_ = std::make_unique<EachChunkAlone>(spec, std::move(read));
    return encoder;
  }
  ASSIGN_OR_RETURN(encoder.plan_, PlanQuant(spec.params, {encoder.type_->shape(), type.elements(),
                                                          seed, std::move(read)}));
  return encoder;
}

}  // namespace fedpress
