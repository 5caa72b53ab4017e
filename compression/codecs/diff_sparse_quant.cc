// `diff_sparse_quant`: a seeded random share of the update at 8 bits each, after MindSpore
// Federated's codec of that name. The receiver draws the same places, so no index travels.

#include <vector>

#include "compression/codecs/sparse_codec.h"
#include "compression/kernels/magnitudes.h"
#include "core/hash.h"

namespace fedpress {
namespace {

constexpr int kBits = 8;

// Followed by `kept` codes.
struct Header {
  uint64_t seed;
  uint64_t kept;
  kernels::Bounds bounds;
};

// `kept` of `count` places, ascending, with every choice equally likely (Knuth's algorithm S).
// Valid until this thread's next call.
std::span<const uint32_t> DrawPlaces(uint64_t seed, size_t kept, size_t count) {
  thread_local Buffer memory;
  const std::span<uint32_t> places = memory.ResetAs<uint32_t>(kept + 1);
  size_t drawn = 0;
  for (uint32_t i = 0; i < count; ++i) {
    places[drawn] = i;
    drawn += ((RandomBits(seed, i) >> 32) * (count - i) >> 32) < kept - drawn ? 1 : 0;
  }
  return places.first(kept);
}

class DiffSparseQuantEncoder final : public ChunkEncoder {
 public:
  DiffSparseQuantEncoder(const PlanInput& input, double rate, kernels::Bounds bounds)
      : values_(input.floats()), seed_(input.seed), rate_(rate), bounds_(bounds) {}

  Result<size_t> Encode(const Chunk& chunk, MutableBytes out) const override {
    Header header{Hash64(chunk.first, seed_), ShareOf(chunk.count, rate_)};
    std::vector<float> kept;
    kept.reserve(header.kept);
    for (const uint32_t place : DrawPlaces(header.seed, header.kept, chunk.count)) {
      kept.push_back(values_[chunk.first + place]);
    }
    header.bounds = kernels::MinMax(kept);
    ASSIGN_OR_RETURN(const kernels::QuantGrid grid, UsableGrid(header.bounds, kBits));
    Put(header, out);
    kernels::Quantize(kept, grid, AsMutable<int8_t>(out.subspan(sizeof(Header), kept.size())));
    return sizeof(Header) + kept.size();
  }

  double ErrorBound() const override {
    return std::max<double>(kernels::LargestMagnitude(bounds_),
                            kernels::QuantGrid::Spanning(bounds_, kBits).ErrorBound());
  }

 private:
  std::span<const float> values_;
  uint64_t seed_;
  double rate_;
  kernels::Bounds bounds_;
};

struct DiffSparseQuantFormat {
  static Status Read(const Chunk& chunk, ByteView encoded, auto emit) {
    if (encoded.size() < sizeof(Header)) return CheckEncodedSize(encoded, sizeof(Header));
    const auto header = Load<Header>(encoded);
    if (header.kept > chunk.count) {
      return DataLoss("cannot keep {} of {} elements", header.kept, chunk.count);
    }
    RETURN_IF_ERROR(CheckEncodedSize(encoded, sizeof(Header) + header.kept));
    ASSIGN_OR_RETURN(const kernels::QuantGrid grid, UsableGrid(header.bounds, kBits));
    std::vector<float> values(header.kept);
    kernels::Dequantize(As<int8_t>(encoded.subspan(sizeof(Header))), grid, values);
    const std::span<const uint32_t> places = DrawPlaces(header.seed, header.kept, chunk.count);
    for (size_t i = 0; i < places.size(); ++i) emit(places[i], values[i]);
    return {};
  }
};

class DiffSparseQuantCodec final : public SparseCodec<DiffSparseQuantFormat> {
 public:
  CodecInfo Info() const override {
    return {IdOf(schema::CompressType::DIFF_SPARSE_QUANT), "diff_sparse_quant",
            "a seeded random share of rate=0.4, at 8 bits each, with no indexes"};
  }

  Result<CodecTraits> Check(const CodecParams& params) const override {
    RETURN_IF_ERROR(params.AllowOnly({"rate"}));
    RETURN_IF_ERROR(Rate(params).status());
    return CodecTraits{.updates_only = true};
  }

  Result<std::unique_ptr<ChunkEncoder>> Plan(const CodecParams& params,
                                             const PlanInput& input) const override {
    ASSIGN_OR_RETURN(const double rate, Rate(params));
    ASSIGN_OR_RETURN(const kernels::Bounds bounds, kernels::FiniteBounds(input.floats()));
    RETURN_IF_ERROR(UsableGrid(bounds, kBits).status());
    return std::make_unique<DiffSparseQuantEncoder>(input, rate, bounds);
  }

 private:
  static Result<double> Rate(const CodecParams& params) {
    return params.Number("rate", 0.4, 1e-4, 1);
  }
};

}  // namespace

std::shared_ptr<const Codec> MakeDiffSparseQuantCodec() {
  return std::make_shared<DiffSparseQuantCodec>();
}

}  // namespace fedpress
