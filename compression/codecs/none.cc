// `none`: the tensor's own bytes.

#include <algorithm>

#include "compression/chunking.h"
#include "compression/codecs/built_in.h"
#include "compression/kernels/kernels.h"
#include "core/numeric.h"

namespace fedpress {
namespace {

class NoneEncoder final : public ChunkEncoder {
 public:
  explicit NoneEncoder(ByteView tensor) : tensor_(tensor) {}

  Result<size_t> Encode(const Chunk& chunk, MutableBytes out) const override {
    Copy(Slice(tensor_, chunk.dtype, chunk), out);
    return chunk.decoded_bytes();
  }

  double ErrorBound() const override { return 0; }

 private:
  ByteView tensor_;
};

class NoneCodec final : public Codec {
 public:
  CodecInfo Info() const override {
    return {IdOf(schema::CompressType::NO_COMPRESS), "none", "the tensor's own bytes",
            /*lossless=*/true};
  }

  Result<CodecTraits> Check(const CodecParams& params) const override {
    RETURN_IF_ERROR(params.AllowOnly({}));
    return CodecTraits{};
  }

  Result<std::unique_ptr<ChunkEncoder>> Plan(const CodecParams& /*params*/,
                                             const PlanInput& input) const override {
    return std::make_unique<NoneEncoder>(input.bytes);
  }

  Status Decode(const Chunk& chunk, ByteView encoded, MutableBytes out) const override {
    RETURN_IF_ERROR(CheckEncodedSize(encoded, chunk.decoded_bytes()));
    Copy(encoded, out);
    return {};
  }

  Status Validate(const Chunk& chunk, ByteView encoded) const override {
    RETURN_IF_ERROR(CheckEncodedSize(encoded, chunk.decoded_bytes()));
    return CheckFinite(chunk.dtype, encoded);
  }

  Status Accumulate(const Chunk& chunk, ByteView encoded, double weight,
                    std::span<double> sum) const override {
    if (chunk.dtype != DType::kF32) return Codec::Accumulate(chunk, encoded, weight, sum);
    RETURN_IF_ERROR(CheckEncodedSize(encoded, chunk.decoded_bytes()));
    kernels::AddScaled(encoded, weight, sum);
    return {};
  }
};

}  // namespace

std::shared_ptr<const Codec> MakeNoneCodec() { return std::make_shared<NoneCodec>(); }

}  // namespace fedpress
