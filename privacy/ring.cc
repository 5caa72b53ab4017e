#include "privacy/ring.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "core/errors.h"

namespace fedpress {
namespace {

class Masked final : public Codec {
 public:
  explicit Masked(int bits) : bits_(bits) {}

  CodecInfo Info() const override { return {kMaskedCodecId, "masked"}; }
  Result<CodecTraits> Check(const CodecParams& /*params*/) const override { return CodecTraits(); }
  Result<std::unique_ptr<ChunkEncoder>> Plan(const CodecParams& /*params*/,
                                             const PlanInput& /*input*/) const override {
    return Internal("only a client can mask");
  }
  Status Decode(const Chunk& /*chunk*/, ByteView /*encoded*/, MutableBytes /*out*/) const override {
    return Internal("a masked chunk has no values of its own");
  }

  Status Validate(const Chunk& chunk, ByteView encoded) const override {
    if (encoded.size() == kernels::PackedBytes(chunk.count, bits_)) return {};
    return InvalidArgument("expected {} masked bytes, got {}",
                           kernels::PackedBytes(chunk.count, bits_), encoded.size());
  }

  // Exact, since the largest cohort's sum has 46 bits.
  Status Accumulate(const Chunk& chunk, ByteView encoded, double weight,
                    std::span<double> sum) const override {
    RETURN_IF_ERROR(Validate(chunk, encoded));
    thread_local Buffer memory;
    const std::span<uint32_t> values = memory.ResetAs<uint32_t>(chunk.count);
    UnpackRing(encoded, bits_, values);
    for (size_t i = 0; i < sum.size(); ++i) sum[i] += weight * values[i];
    return {};
  }

 private:
  int bits_;
};

}  // namespace

void PackRing(std::span<const uint32_t> values, int bits, MutableBytes packed) {
  uint64_t pending = 0;
  int pending_bits = 0;
  size_t offset = 0;
  for (const uint32_t value : values) {
    pending |= (value & ((uint64_t{1} << bits) - 1)) << pending_bits;
    pending_bits += bits;
    if (pending_bits < 32) continue;
    Put(static_cast<uint32_t>(pending), packed, std::exchange(offset, offset + 4));
    pending >>= 32;
    pending_bits -= 32;
  }
  std::ranges::copy(BytesOf(pending).first(packed.size() - offset), packed.subspan(offset).begin());
}

void UnpackRing(ByteView packed, int bits, std::span<uint32_t> values) {
  for (size_t i = 0, bit = 0; i < values.size(); ++i, bit += static_cast<size_t>(bits)) {
    uint64_t word = 0;
    if (const ByteView rest = packed.subspan(bit / 8); rest.size() >= sizeof(word)) {
      word = Load<uint64_t>(rest);
    } else {
      std::ranges::copy(rest, MutableBytesOf(word).begin());
    }
    values[i] = static_cast<uint32_t>(word >> (bit % 8) & ((uint64_t{1} << bits) - 1));
  }
}

CodecSpec MaskedCodec(int bits) {
  const auto codec = std::make_shared<const Masked>(bits);
  return {.codec = codec, .info = codec->Info(), .text = "masked"};
}

}  // namespace fedpress
