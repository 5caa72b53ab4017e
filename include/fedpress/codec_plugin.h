// Makes a shared library of a codec, for the stock server to load. In one of its source files:
//
//   FEDPRESS_EXPORT_CODEC(MyCodec)
//
// Only C types cross the boundary, so the library may be built with any compiler, and it links
// against nothing of fedpress.

#ifndef FEDPRESS_CODEC_PLUGIN_H_
#define FEDPRESS_CODEC_PLUGIN_H_

#include <cstdio>
#include <exception>
#include <string>

#include "fedpress/codec.h"
#include "fedpress/codec_table.h"

#define FEDPRESS_EXPORT_CODEC(CodecClass)                            \
  extern "C" const FedpressCodecTable* FedpressGetCodecTable() {     \
    return ::fedpress::internal::CodecExporter<CodecClass>::Table(); \
  }

namespace fedpress::internal {

template <typename CodecClass>
class CodecExporter {
 public:
  static const FedpressCodecTable* Table() {
    static const CodecInfo info = Instance().Info();
    static const FedpressCodecTable table = {FEDPRESS_CODEC_INTERFACE_VERSION,
                                             info.id,
                                             info.name.c_str(),
                                             info.summary.c_str(),
                                             info.lossless,
                                             Check,
                                             Plan,
                                             FreePlan,
                                             Encode,
                                             Decode,
                                             Validate,
                                             Accumulate};
    return &table;
  }

 private:
  static const Codec& Instance() {
    static const CodecClass codec{};
    return codec;
  }

  static void Copy(const std::string& text, FedpressCodecText* out) {
    std::snprintf(out->text, sizeof(out->text), "%s", text.c_str());
  }

  // No exception may cross into C.
  template <typename Work>
  static bool Guarded(FedpressCodecText* error, Work work) {
    try {
      const Status status = work();
      if (!status.ok()) Copy(status.message(), error);
      return status.ok();
    } catch (const std::exception& thrown) {
      Copy(thrown.what(), error);
      return false;
    }
  }

  static CodecParams ToParams(const FedpressCodecSettings* settings) {
    CodecParams::Values values;
    for (size_t i = 0; i < settings->count; ++i)
      values.emplace(settings->keys[i], settings->values[i]);
    return CodecParams(std::move(values));
  }

  static Chunk ToChunk(const FedpressCodecChunk* chunk) {
    return {
        static_cast<DType>(chunk->dtype), {chunk->shape, chunk->rank}, chunk->first, chunk->count};
  }

  static std::span<const std::byte> Bytes(const void* data, size_t size) {
    return {static_cast<const std::byte*>(data), size};
  }
  static std::span<std::byte> Bytes(void* data, size_t size) {
    return {static_cast<std::byte*>(data), size};
  }

  static bool Check(const FedpressCodecSettings* settings, FedpressCodecTraits* out,
                    FedpressCodecText* error) {
    return Guarded(error, [&] {
      const Result<CodecTraits> traits = Instance().Check(ToParams(settings));
      if (!traits.ok()) return traits.status();
      out->unbiased = traits->unbiased;
      out->updates_only = traits->updates_only;
      Copy(traits->unfit_for_training, &out->unfit_for_training);
      return Status();
    });
  }

  static bool Plan(const FedpressCodecSettings* settings, const FedpressCodecChunk* tensor,
                   const void* values, uint64_t seed, void* state, FedpressCodecPlan* out,
                   FedpressCodecText* error) {
    return Guarded(error, [&] {
      const Chunk whole = ToChunk(tensor);
      auto plan = Instance().Plan(
          ToParams(settings), {whole.dtype, whole.shape, Bytes(values, whole.decoded_bytes()), seed,
                               Bytes(state, kCodecStateBytes)});
      if (!plan.ok()) return plan.status();
      out->error_bound = (*plan)->ErrorBound();
      out->residual_limit = (*plan)->ResidualLimit();
      out->handle = plan->release();
      return Status();
    });
  }

  static void FreePlan(void* handle) { delete static_cast<ChunkEncoder*>(handle); }

  static bool Encode(const void* handle, const FedpressCodecChunk* chunk, void* out, size_t* size,
                     FedpressCodecText* error) {
    return Guarded(error, [&] {
      const Result<size_t> used =
          static_cast<const ChunkEncoder*>(handle)->Encode(ToChunk(chunk), Bytes(out, *size));
      if (used.ok()) *size = *used;
      return used.status();
    });
  }

  static bool Decode(const FedpressCodecChunk* chunk, const void* encoded, size_t size, void* out,
                     FedpressCodecText* error) {
    return Guarded(error, [&] {
      return Instance().Decode(ToChunk(chunk), Bytes(encoded, size),
                               Bytes(out, ToChunk(chunk).decoded_bytes()));
    });
  }

  static bool Validate(const FedpressCodecChunk* chunk, const void* encoded, size_t size,
                       FedpressCodecText* error) {
    return Guarded(error,
                   [&] { return Instance().Validate(ToChunk(chunk), Bytes(encoded, size)); });
  }

  static bool Accumulate(const FedpressCodecChunk* chunk, const void* encoded, size_t size,
                         double weight, double* sum, FedpressCodecText* error) {
    return Guarded(error, [&] {
      return Instance().Accumulate(ToChunk(chunk), Bytes(encoded, size), weight,
                                   {sum, chunk->count});
    });
  }
};

}  // namespace fedpress::internal

#endif  // FEDPRESS_CODEC_PLUGIN_H_
