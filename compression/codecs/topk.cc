// `topk`: the values of largest magnitude, exactly, with their indexes.

#include <cmath>
#include <limits>

#include "compression/codecs/sparse_codec.h"
#include "compression/kernels/magnitudes.h"

namespace fedpress {
namespace {

// A chunk is a u32 count, and that many of these: a u16 index and an f32 value.
constexpr size_t kEntryBytes = 6;
static_assert(kChunkElements <= 1 << 16);

class TopKEncoder final : public ChunkEncoder {
 public:
  // Of the values that tie with the k-th, the first are sent. Zeros never are.
  TopKEncoder(std::span<const float> values, uint64_t k) : values_(values) {
    const kernels::Rank last = kernels::KthLargestMagnitude(values, k);
    threshold_ = std::max(last.magnitude, std::numeric_limits<float>::denorm_min());
    uint64_t places = k - last.larger;
    kernels::ForEachAtLeast(values, threshold_, [&](size_t i) {
      if (std::abs(values[i]) != threshold_ || places == 0) return;
      --places;
      ties_end_ = i + 1;
    });
  }

  Result<size_t> Encode(const Chunk& chunk, MutableBytes out) const override {
    const std::span<const float> values = values_.subspan(chunk.first, chunk.count);
    size_t size = sizeof(uint32_t);
    kernels::ForEachAtLeast(values, threshold_, [&](size_t i) {
      if (std::abs(values[i]) == threshold_ && chunk.first + i >= ties_end_) return;
      Put(static_cast<uint16_t>(i), out, size);
      Put(values[i], out, size + sizeof(uint16_t));
      size += kEntryBytes;
    });
    Put(static_cast<uint32_t>(size / kEntryBytes), out);
    return size;
  }

  double ErrorBound() const override { return threshold_; }

 private:
  std::span<const float> values_;
  float threshold_;
  uint64_t ties_end_ = 0;
};

struct TopKFormat {
  static Status Read(const Chunk& chunk, ByteView encoded, auto emit) {
    const size_t count = encoded.size() < sizeof(uint32_t) ? 0 : Load<uint32_t>(encoded);
    // First, or the size below could wrap around on a 32-bit target.
    if (count > chunk.count)
      return DataLoss("expected {} values at most, got {}", chunk.count, count);
    RETURN_IF_ERROR(CheckEncodedSize(encoded, sizeof(uint32_t) + count * kEntryBytes));
    size_t next = 0;
    for (size_t at = sizeof(uint32_t); at < encoded.size(); at += kEntryBytes) {
      const size_t index = Load<uint16_t>(encoded, at);
      const auto value = Load<float>(encoded, at + sizeof(uint16_t));
      if (index < next || index >= chunk.count) {
        return DataLoss("expected an index from {} and below {}, got {}", next, chunk.count, index);
      }
      if (!std::isfinite(value)) return DataLoss("expected finite values, got {}", value);
      emit(index, value);
      next = index + 1;
    }
    return {};
  }
};

class TopKCodec final : public SparseCodec<TopKFormat> {
 public:
  CodecInfo Info() const override {
    return {IdOf(schema::CompressType::TOPK), "topk", "the largest values, a share of rate=0.01"};
  }

  Result<CodecTraits> Check(const CodecParams& params) const override {
    RETURN_IF_ERROR(params.AllowOnly({"rate"}));
    RETURN_IF_ERROR(Rate(params).status());
    return CodecTraits{.updates_only = true};
  }

  Result<std::unique_ptr<ChunkEncoder>> Plan(const CodecParams& params,
                                             const PlanInput& input) const override {
    ASSIGN_OR_RETURN(const double rate, Rate(params));
    RETURN_IF_ERROR(kernels::FiniteBounds(input.floats()).status());
    return std::make_unique<TopKEncoder>(input.floats(), ShareOf(input.floats().size(), rate));
  }

 private:
  static Result<double> Rate(const CodecParams& params) {
    return params.Number("rate", 0.01, 1e-6, 1);
  }
};

}  // namespace

std::shared_ptr<const Codec> MakeTopKCodec() { return std::make_shared<TopKCodec>(); }

}  // namespace fedpress
