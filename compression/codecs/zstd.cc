// `zstd`: lossless, for any dtype. A chunk is one Zstandard frame of its byte planes: first every
// element's lowest byte, and so on. Exponents then stand together, and they are what compresses.

#include <zstd.h>

#include <new>

#include "compression/chunking.h"
#include "compression/codecs/built_in.h"

namespace fedpress {
namespace {

// This thread's context.
template <auto kCreate, auto kFree>
auto* Context() {
  using Type = std::remove_pointer_t<decltype(kCreate())>;
  thread_local const std::unique_ptr<Type, decltype(kFree)> context(kCreate(), kFree);
  if (context == nullptr) throw std::bad_alloc();
  return context.get();
}

// Calls `visit` with the element size as a constant, which lets the compiler vectorize the planes.
template <typename Visitor>
void WithWidth(DType dtype, Visitor visit) {
  switch (SizeOf(dtype)) {
    case 1:
      return visit(std::integral_constant<size_t, 1>());
    case 2:
      return visit(std::integral_constant<size_t, 2>());
    case 4:
      return visit(std::integral_constant<size_t, 4>());
    default:
      return visit(std::integral_constant<size_t, 8>());
  }
}

class ZstdEncoder final : public ChunkEncoder {
 public:
  ZstdEncoder(ByteView tensor, int level) : tensor_(tensor), level_(level) {}

  Result<size_t> Encode(const Chunk& chunk, MutableBytes out) const override {
    thread_local Buffer memory;
    const ByteView values = Slice(tensor_, chunk.dtype, chunk);
    const MutableBytes planes = memory.Reset(values.size());
    WithWidth(chunk.dtype, [=, count = chunk.count](auto width) {
      for (size_t i = 0; i < count; ++i) {
        for (size_t plane = 0; plane < width; ++plane)
          planes[plane * count + i] = values[i * width + plane];
      }
    });

    ZSTD_CCtx* context = Context<ZSTD_createCCtx, ZSTD_freeCCtx>();
    ZSTD_CCtx_reset(context, ZSTD_reset_session_only);
    ZSTD_CCtx_setParameter(context, ZSTD_c_compressionLevel, level_);
    ZSTD_CCtx_setPledgedSrcSize(context, planes.size());
    ZSTD_outBuffer output{out.data(), out.size(), 0};
    // Ending a block with each plane gives each its own statistics.
    for (size_t end = chunk.count; end <= planes.size(); end += chunk.count) {
      ZSTD_inBuffer input{planes.data(), end, end - chunk.count};
      const size_t left = ZSTD_compressStream2(context, &output, &input,
                                               end == planes.size() ? ZSTD_e_end : ZSTD_e_flush);
      if (left != 0)
        return Internal("zstd could not compress a chunk: {}", ZSTD_getErrorName(left));
    }
    return output.pos;
  }

  double ErrorBound() const override { return 0; }

 private:
  ByteView tensor_;
  int level_;
};

class ZstdCodec final : public Codec {
 public:
  CodecInfo Info() const override {
    return {IdOf(schema::CompressType::ZSTD), "zstd", "lossless, for any dtype, at level=1 to 19",
            /*lossless=*/true};
  }

  Result<CodecTraits> Check(const CodecParams& params) const override {
    RETURN_IF_ERROR(params.AllowOnly({"level"}));
    RETURN_IF_ERROR(Level(params).status());
    return CodecTraits{};
  }

  Result<std::unique_ptr<ChunkEncoder>> Plan(const CodecParams& params,
                                             const PlanInput& input) const override {
    ASSIGN_OR_RETURN(const int64_t level, Level(params));
    return std::make_unique<ZstdEncoder>(input.bytes, static_cast<int>(level));
  }

  Status Decode(const Chunk& chunk, ByteView encoded, MutableBytes out) const override {
    thread_local Buffer memory;
    const MutableBytes planes = memory.Reset(out.size());
    const size_t size =
        ZSTD_decompressDCtx(Context<ZSTD_createDCtx, ZSTD_freeDCtx>(), planes.data(), planes.size(),
                            encoded.data(), encoded.size());
    if (ZSTD_isError(size) != 0) return DataLoss("zstd: {}", ZSTD_getErrorName(size));
    if (size != out.size())
      return DataLoss("expected {} bytes from zstd, got {}", out.size(), size);
    WithWidth(chunk.dtype, [=, count = chunk.count](auto width) {
      for (size_t i = 0; i < count; ++i) {
        for (size_t plane = 0; plane < width; ++plane)
          out[i * width + plane] = planes[plane * count + i];
      }
    });
    return {};
  }

 private:
  static Result<int64_t> Level(const CodecParams& params) {
    return params.Integer("level", 1, 1, 19);
  }
};

}  // namespace

std::shared_ptr<const Codec> MakeZstdCodec() { return std::make_shared<ZstdCodec>(); }

}  // namespace fedpress
