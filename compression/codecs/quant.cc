// `quant`: min-max quantization for each layer, channel or block. For 8 bits and a whole layer,
// this is the arithmetic of MindSpore Federated's QUANT.

#include <limits>
#include <optional>
#include <vector>

#include "compression/codecs/built_in.h"
#include "compression/codecs/quant_groups.h"
#include "compression/kernels/bit_packing.h"
#include "core/hash.h"
#include "core/numeric.h"

namespace fedpress {
namespace {

using kernels::Bounds;
using kernels::QuantGrid;
using Kind = QuantGroups::Kind;

constexpr uint32_t kBlockWithoutChannels = 256;
constexpr int64_t kLargestBlockAtTwoBits = 256;

// Followed by the bounds of each group in the chunk's window, and the packed codes.
struct Header {
  uint8_t bits;
  Kind kind;
  uint16_t zero;
  uint32_t parameter;
};

struct Settings {
  static Result<Settings> From(const CodecParams& params) {
    RETURN_IF_ERROR(params.AllowOnly({"bits", "axis", "block", "round"}));
    Settings settings;
    ASSIGN_OR_RETURN(settings.bits, params.Integer("bits", 8, 1, 8));
    ASSIGN_OR_RETURN(const int64_t axis, params.Integer("axis", 0, -32, 31));
    ASSIGN_OR_RETURN(settings.block,
                     params.Integer("block", 0, QuantGroups::kSmallestBlock, 1 << 30));
    ASSIGN_OR_RETURN(const std::string round, params.Choice("round", {"nearest", "stochastic"}));
    if (params.Has("axis") && params.Has("block"))
      return InvalidArgument("give axis or block, not both");
    if (params.Has("axis")) settings.axis = axis;
    settings.stochastic = round == "stochastic";
    return settings;
  }

  // One rule serves many tensors. Those with no such channels, such as biases, go by blocks.
  Header HeaderFor(int64_t rank) const {
    const auto header = [this](Kind kind, int64_t parameter) {
      return Header{static_cast<uint8_t>(bits), kind, 0, static_cast<uint32_t>(parameter)};
    };
    if (!axis) return header(block == 0 ? Kind::kLayer : Kind::kBlock, block);
    if (rank < 2 || *axis >= rank || *axis < -rank)
      return header(Kind::kBlock, kBlockWithoutChannels);
    return header(Kind::kAxis, (*axis + rank) % rank);
  }

  int64_t bits = 0;
  std::optional<int64_t> axis;
  int64_t block = 0;
  bool stochastic = false;
};

// Up or down at random, so that the expected decoded value is the input.
void QuantizeStochastically(std::span<const float> values, QuantGrid grid, uint64_t seed,
                            uint64_t first, std::span<int8_t> codes) {
  const double per_step = 1.0 / grid.step;
  const auto offset = static_cast<int>(grid.offset);
  for (size_t i = 0; i < values.size(); ++i) {
    const double chance = static_cast<uint32_t>(RandomBits(seed, first + i)) * 0x1p-32;
    const auto level = static_cast<int>((double{values[i]} - grid.low) * per_step + chance);
    codes[i] = static_cast<int8_t>(std::min(level - offset, offset - 1));
  }
}

class QuantEncoder final : public ChunkEncoder {
 public:
  QuantEncoder(const PlanInput& input, Header header, QuantGroups groups, bool stochastic)
      : values_(input.floats()),
        seed_(input.seed),
        header_(header),
        groups_(std::move(groups)),
        stochastic_(stochastic) {}

  // Reduces the values to each group's bounds.
  Status FindBounds() {
    constexpr float kInfinity = std::numeric_limits<float>::infinity();
    bounds_.assign(groups_.count(), {kInfinity, -kInfinity});
    std::optional<Bounds> not_finite;
    groups_.ForEachStretch(0, values_.size(), [&](size_t offset, size_t length, size_t group) {
      const Bounds found = length == 1 ? Bounds{values_[offset], values_[offset]}
                                       : kernels::MinMax(values_.subspan(offset, length));
      if (!std::isfinite(found.low) || !std::isfinite(found.high)) not_finite = found;
      bounds_[group] = {std::min(bounds_[group].low, found.low),
                        std::max(bounds_[group].high, found.high)};
    });
    if (not_finite) return CheckFinite(DType::kF32, std::as_bytes(std::span(&*not_finite, 1)));
    for (const Bounds bounds : bounds_) {
      ASSIGN_OR_RETURN(const QuantGrid grid, UsableGrid(bounds, header_.bits));
      error_bound_ = std::max(error_bound_, grid.ErrorBound() * (stochastic_ ? 2 : 1));
    }
    return {};
  }

  Result<size_t> Encode(const Chunk& chunk, MutableBytes out) const override {
    thread_local Buffer grid_memory;
    thread_local Buffer code_memory;
    const QuantGroups::Window window = groups_.WindowOf(chunk.first, chunk.count);
    const std::span<QuantGrid> grids = grid_memory.ResetAs<QuantGrid>(window.count);
    Put(header_, out);
    for (size_t i = 0; i < window.count; ++i) {
      const Bounds bounds = bounds_[(window.first + i) % bounds_.size()];
      Put(bounds, out, sizeof(Header) + i * sizeof(Bounds));
      grids[i] = QuantGrid::Spanning(bounds, header_.bits);
    }

    const size_t prefix = sizeof(Header) + window.count * sizeof(Bounds);
    const MutableBytes packed =
        out.subspan(prefix, kernels::PackedBytes(chunk.count, header_.bits));
    const auto codes =
        AsMutable<int8_t>(header_.bits == 8 ? packed : code_memory.Reset(chunk.count));
    groups_.ForEachStretch(
        chunk.first, chunk.count, [&](size_t offset, size_t length, size_t group) {
          const std::span<const float> values = values_.subspan(chunk.first + offset, length);
          if (stochastic_) {
            QuantizeStochastically(values, grids[group], seed_, chunk.first + offset,
                                   codes.subspan(offset, length));
          } else {
            kernels::Quantize(values, grids[group], codes.subspan(offset, length));
          }
        });
    if (header_.bits < 8) kernels::Pack(codes, header_.bits, packed);
    return prefix + packed.size();
  }

  double ErrorBound() const override { return error_bound_; }

 private:
  std::span<const float> values_;
  uint64_t seed_;
  Header header_;
  QuantGroups groups_;
  bool stochastic_;
  std::vector<Bounds> bounds_;
  double error_bound_ = 0;
};

// A chunk whose header, size and bounds have been checked. Any codes are valid.
class QuantChunk {
 public:
  static Result<QuantChunk> Read(const Chunk& chunk, ByteView encoded) {
    if (encoded.size() < sizeof(Header)) return CheckEncodedSize(encoded, sizeof(Header));
    const auto header = Load<Header>(encoded);
    if (header.bits < 1 || header.bits > 8 || header.zero != 0)
      return DataLoss("the header is damaged");
    ASSIGN_OR_RETURN(QuantGroups groups,
                     QuantGroups::Of(chunk.shape, header.kind, header.parameter));
    const size_t prefix =
        sizeof(Header) + groups.WindowOf(chunk.first, chunk.count).count * sizeof(Bounds);
    RETURN_IF_ERROR(
        CheckEncodedSize(encoded, prefix + kernels::PackedBytes(chunk.count, header.bits)));

    QuantChunk read(chunk, std::move(groups), header.bits, encoded.subspan(prefix));
    for (size_t at = sizeof(Header); at < prefix; at += sizeof(Bounds)) {
      ASSIGN_OR_RETURN(read.grids_.emplace_back(),
                       UsableGrid(Load<Bounds>(encoded, at), header.bits));
    }
    return read;
  }

  // Calls visit(offset, codes, grid).
  template <typename Visitor>
  void ForEachStretch(Visitor visit) const {
    thread_local Buffer unpacked;
    if (bits_ < 8) kernels::Unpack(packed_, bits_, unpacked.ResetAs<int8_t>(chunk_.count));
    const std::span<const int8_t> codes = As<int8_t>(bits_ < 8 ? unpacked.bytes() : packed_);
    groups_.ForEachStretch(chunk_.first, chunk_.count,
                           [&](size_t offset, size_t length, size_t group) {
                             visit(offset, codes.subspan(offset, length), grids_[group]);
                           });
  }

 private:
  QuantChunk(const Chunk& chunk, QuantGroups groups, int bits, ByteView packed)
      : chunk_(chunk), groups_(std::move(groups)), bits_(bits), packed_(packed) {}

  Chunk chunk_;
  QuantGroups groups_;
  int bits_;
  ByteView packed_;
  std::vector<QuantGrid> grids_;
};

class QuantCodec final : public Codec {
 public:
  CodecInfo Info() const override {
    return {IdOf(schema::CompressType::QUANT), "quant",
            "min-max quantization to bits=1 to 8, for each layer, axis=N or block=N"};
  }

  Result<CodecTraits> Check(const CodecParams& params) const override {
    ASSIGN_OR_RETURN(const Settings settings, Settings::From(params));
    CodecTraits traits{.unbiased = settings.stochastic};
    const bool has_small_groups =
        settings.axis || (settings.block > 0 && settings.block <= kLargestBlockAtTwoBits);
    if (settings.bits == 1 || (settings.bits == 2 && !has_small_groups)) {
      traits.unfit_for_training = fmt::format(
          "min-max has more error than signal at 1 bit, and at 2 bits over a layer or a large "
          "block; use \"entropy:bits={}\"",
          settings.bits);
    }
    return traits;
  }

  Result<std::unique_ptr<ChunkEncoder>> Plan(const CodecParams& params,
                                             const PlanInput& input) const override {
    ASSIGN_OR_RETURN(const Settings settings, Settings::From(params));
    const Header header = settings.HeaderFor(std::ssize(input.shape));
    ASSIGN_OR_RETURN(QuantGroups groups,
                     QuantGroups::Of(input.shape, header.kind, header.parameter));
    auto encoder =
        std::make_unique<QuantEncoder>(input, header, std::move(groups), settings.stochastic);
    RETURN_IF_ERROR(encoder->FindBounds());
    return encoder;
  }

  Status Decode(const Chunk& chunk, ByteView encoded, MutableBytes out) const override {
    ASSIGN_OR_RETURN(const QuantChunk read, QuantChunk::Read(chunk, encoded));
    read.ForEachStretch([&](size_t offset, std::span<const int8_t> codes, QuantGrid grid) {
      kernels::Dequantize(codes, grid, AsMutable<float>(out).subspan(offset, codes.size()));
    });
    return {};
  }

  Status Validate(const Chunk& chunk, ByteView encoded) const override {
    return QuantChunk::Read(chunk, encoded).status();
  }

  Status Accumulate(const Chunk& chunk, ByteView encoded, double weight,
                    std::span<double> sum) const override {
    ASSIGN_OR_RETURN(const QuantChunk read, QuantChunk::Read(chunk, encoded));
    read.ForEachStretch([&](size_t offset, std::span<const int8_t> codes, QuantGrid grid) {
      kernels::AddDequantized(codes, grid, weight, sum.subspan(offset, codes.size()));
    });
    return {};
  }
};

}  // namespace

std::shared_ptr<const Codec> MakeQuantCodec() { return std::make_shared<QuantCodec>(); }

}  // namespace fedpress
