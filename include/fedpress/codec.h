// The interface that every codec implements. It is all inline, so a codec links against nothing.
//
// A codec plans once over a whole tensor, then writes it in chunks of kChunkElements elements in
// row-major order. A chunk must be decodable alone, from its bytes, its place and the tensor's
// shape: the receiver knows the codec's id but not its settings. Bytes and decoded values must be
// the same on every CPU, and the meaning of the bytes under an id must never change.

#ifndef FEDPRESS_CODEC_H_
#define FEDPRESS_CODEC_H_

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "fedpress/codec_params.h"
#include "fedpress/dtype.h"
#include "fedpress/status.h"

namespace fedpress {

using CodecId = uint16_t;

inline constexpr CodecId kFirstPluginCodecId = 1024;  // Lower ids belong to fedpress.
inline constexpr size_t kChunkElements = 65536;       // A tensor's last chunk may have fewer.
inline constexpr size_t kMaxChunkBytes = 786432;      // What one chunk may be encoded into.
inline constexpr size_t kCodecStateBytes = 32;

struct CodecInfo {
  CodecId id = 0;
  std::string name;     // Lower-case letters, digits and underscores.
  std::string summary;  // One line, for people choosing a codec.

  // A lossless codec is given every dtype as it is. Any other is given finite kF32 values only.
  bool lossless = false;
};

// How a codec behaves under given settings.
struct CodecTraits {
  // The expected decoded value is the input, so clients need keep no residual.
  bool unbiased = false;

  // It leaves out so much that only error feedback makes up for it, so it cannot carry a model.
  bool updates_only = false;

  // If not empty, jobs refuse these settings, and give this as the reason.
  std::string unfit_for_training;
};

// A whole tensor to be encoded. The memory stays valid while the encoder lives.
struct PlanInput {
  DType dtype = DType::kF32;
  std::span<const int64_t> shape;
  std::span<const std::byte> bytes;  // Aligned for the dtype, and never empty.

  // The only source of randomness. It differs by round, client and tensor.
  uint64_t seed = 0;

  // kCodecStateBytes bytes that Plan may change: zeros at first, and afterwards what it left there
  // for this tensor's last accepted update.
  std::span<std::byte> state;

  std::span<const float> floats() const {
    return {reinterpret_cast<const float*>(bytes.data()), bytes.size() / sizeof(float)};
  }
};

// The elements [first, first + count) of a tensor.
struct Chunk {
  DType dtype = DType::kF32;
  std::span<const int64_t> shape;
  uint64_t first = 0;
  size_t count = 0;

  size_t decoded_bytes() const { return count * SizeOf(dtype); }
};

// The plan for one tensor. Chunks may be encoded in any order, more than once, and on several
// threads at once. Encoding a chunk may read no values but that chunk's.
class ChunkEncoder {
 public:
  virtual ~ChunkEncoder() = default;

  // Writes the chunk into `out`, which has kMaxChunkBytes aligned bytes, and says how many it used.
  virtual Result<size_t> Encode(const Chunk& chunk, std::span<std::byte> out) const = 0;

  // No decoded value is further than this from its input.
  virtual double ErrorBound() const = 0;

  // The client clamps what it carries into its next update to this magnitude.
  virtual double ResidualLimit() const { return std::numeric_limits<double>::infinity(); }
};

// Holds no state, and is used by many threads at once. Encoded bytes come from the network: they
// may have any alignment, length and contents, and wrong ones must give a failure.
class Codec {
 public:
  virtual ~Codec() = default;

  virtual CodecInfo Info() const = 0;

  // Refuses unknown or wrong settings.
  virtual Result<CodecTraits> Check(const CodecParams& params) const = 0;

  // `params` have passed Check.
  virtual Result<std::unique_ptr<ChunkEncoder>> Plan(const CodecParams& params,
                                                     const PlanInput& input) const = 0;

  // Fills `out`, which has chunk.decoded_bytes() aligned bytes.
  virtual Status Decode(const Chunk& chunk, std::span<const std::byte> encoded,
                        std::span<std::byte> out) const = 0;

  // Succeeds exactly when Decode would, and would give no NaN or infinity. Override it for speed.
  virtual Status Validate(const Chunk& chunk, std::span<const std::byte> encoded) const {
    const std::span<std::byte> values = Scratch(chunk);
    if (Status status = Decode(chunk, encoded, values); !status.ok()) return status;
    if (!IsFloating(chunk.dtype)) return {};
    // In every floating type, the exponent lies within the last two bytes.
    const unsigned exponent = chunk.dtype == DType::kF16   ? 0x7c00
                              : chunk.dtype == DType::kF64 ? 0x7ff0
                                                           : 0x7f80;
    for (size_t end = values.size(); end > 0; end -= SizeOf(chunk.dtype)) {
      uint16_t top = 0;
      std::memcpy(&top, &values[end - sizeof(top)], sizeof(top));
      if ((top & exponent) == exponent) {
        return {StatusCode::kInvalidArgument, "expected finite values, got NaN or infinity"};
      }
    }
    return {};
  }

  // sum[i] += weight * decoded[i], rounding the product and the sum once each, for a kF32 or kF64
  // chunk. After a failure `sum` is unspecified. Override it for speed.
  virtual Status Accumulate(const Chunk& chunk, std::span<const std::byte> encoded, double weight,
                            std::span<double> sum) const {
    const std::span<std::byte> values = Scratch(chunk);
    if (Status status = Decode(chunk, encoded, values); !status.ok()) return status;
    const auto add = [&](const auto* decoded) {
      for (size_t i = 0; i < sum.size(); ++i) {
#ifdef __FP_FAST_FMA
        volatile  // Or a plug-in's compiler may fuse the two steps, and round once.
#endif
            const double product = weight * static_cast<double>(decoded[i]);
        sum[i] += product;
      }
    };
    if (chunk.dtype == DType::kF32) {
      add(reinterpret_cast<const float*>(values.data()));
    } else {
      add(reinterpret_cast<const double*>(values.data()));
    }
    return {};
  }

 private:
  static std::span<std::byte> Scratch(const Chunk& chunk) {
    thread_local std::vector<std::byte> scratch;
    if (scratch.size() < chunk.decoded_bytes()) scratch.resize(chunk.decoded_bytes());
    return std::span(scratch).first(chunk.decoded_bytes());
  }
};

}  // namespace fedpress

#endif  // FEDPRESS_CODEC_H_
