// The codecs on their own: a tensor as self-describing bytes, of which any range can be decoded or
// added into a sum without touching the rest.

#ifndef FEDPRESS_ENCODED_TENSOR_H_
#define FEDPRESS_ENCODED_TENSOR_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "fedpress/codec_registry.h"
#include "fedpress/status.h"
#include "fedpress/tensor.h"

namespace fedpress {

struct EncodeOptions {
  CodecRegistry registry;
  uint64_t seed = 0;   // For codecs that draw at random.
  size_t threads = 1;  // The bytes do not depend on it.
};

// Immutable and thread-safe; copies share their bytes. Ranges count elements in row-major order
// (bytes, for an opaque dtype), and results do not depend on `threads`.
class EncodedTensor {
 public:
  // `spec` is for example "quant:bits=4".
  static Result<EncodedTensor> Encode(const Tensor& tensor, std::string_view spec,
                                      const EncodeOptions& options = {});

  // Checks and copies what bytes() gave.
  static Result<EncodedTensor> Parse(std::span<const std::byte> bytes,
                                     const CodecRegistry& registry = {});

  // The same for header() and what ChunkBytes gave. The result holds only that part of the tensor.
  static Result<EncodedTensor> ParsePart(std::span<const std::byte> header,
                                         std::span<const std::byte> chunks,
                                         const CodecRegistry& registry = {});

  const TensorType& type() const;
  const CodecInfo& codec() const;

  // The header, and then the chunks. Under `lowrank`, the header includes the first chunk.
  std::span<const std::byte> bytes() const;
  std::span<const std::byte> header() const;

  // A view of the whole chunks that hold the elements [first, first + count).
  Result<std::span<const std::byte>> ChunkBytes(uint64_t first, uint64_t count) const;

  Result<Tensor> Decode(size_t threads = 1) const;

  // Overwrites `out`, whatever its shape, with the elements from `first` on. It may have the
  // tensor's dtype or, if that is floating, any floating one.
  Status DecodeInto(uint64_t first, Tensor& out, size_t threads = 1) const;

  // sum[i] += weight * element[first + i], for a floating tensor. Sums are never narrower than
  // float64, since a 16-bit one stalls: a thousand ones add up to 256 in bf16.
  Status AddTo(uint64_t first, std::span<double> sum, double weight = 1, size_t threads = 1) const;

 private:
  struct Contents;
  explicit EncodedTensor(std::shared_ptr<const Contents> contents)
      : contents_(std::move(contents)) {}

  std::shared_ptr<const Contents> contents_;
};

}  // namespace fedpress

#endif  // FEDPRESS_ENCODED_TENSOR_H_
