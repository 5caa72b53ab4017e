// `quant`: min-max quantization for each layer, channel or block. For 8 bits and a whole layer,
// this is the arithmetic of MindSpore Federated's QUANT.

#include <limits>
#include <optional>
#include <vector>

#include "compression/codecs/built_in.h"
#include "compression/codecs/quant_choice.h"
#include "compression/codecs/quant_chunk.h"
#include "compression/ordinary_values.h"
#include "core/numeric.h"

namespace fedpress {
namespace {

using kernels::Bounds;
using kernels::QuantGrid;
using Kind = QuantGroups::Kind;

constexpr uint32_t kBlockWithoutChannels = 256;
constexpr int64_t kLargestBlockAtTwoBits = 256;

bool ChoosesGroups(const CodecParams& params) {
  return params.Has("block") && params.values().at("block") == "auto";
}

struct Settings {
  static Result<Settings> From(const CodecParams& params) {
    RETURN_IF_ERROR(params.AllowOnly({"bits", "axis", "block", "round", "zero"}));
    Settings settings{.chooses_groups = ChoosesGroups(params)};
    ASSIGN_OR_RETURN(const int64_t bits, params.Integer("bits", 8, 1, 8));
    ASSIGN_OR_RETURN(const int64_t axis, params.Integer("axis", 0, -32, 31));
    if (!settings.chooses_groups) {
      const Result<int64_t> block =
          params.Integer("block", 0, QuantGroups::kSmallestBlock, 1 << 30);
      if (!block.ok()) return InvalidArgument("{}; or give block=auto", block.status().message());
      settings.block = static_cast<uint32_t>(*block);
    }
    ASSIGN_OR_RETURN(const std::string round, params.Choice("round", {"nearest", "stochastic"}));
    ASSIGN_OR_RETURN(const std::string zero, params.Choice("zero", {"rounded", "exact"}));
    if (params.Has("axis") && params.Has("block"))
      return InvalidArgument("give axis or block, not both");
    if (params.Has("axis")) settings.axis = axis;
    settings.bits = static_cast<int>(bits);
    settings.stochastic = round == "stochastic";
    settings.keeps_zero = zero == "exact";
    if (settings.keeps_zero && (settings.stochastic || bits == 1))
      return InvalidArgument("zero=exact needs round=nearest, and 2 bits or more");
    return settings;
  }

  // One rule serves many tensors. Those with no such channels, such as biases, go by blocks.
  Result<QuantGroups> GroupsOf(std::span<const int64_t> shape) const {
    const int64_t rank = std::ssize(shape);
    if (!axis) return QuantGroups::Of(shape, block == 0 ? Kind::kLayer : Kind::kBlock, block);
    if (rank < 2 || *axis >= rank || *axis < -rank)
      return QuantGroups::Of(shape, Kind::kBlock, kBlockWithoutChannels);
    return QuantGroups::Of(shape, Kind::kAxis, static_cast<uint32_t>((*axis + rank) % rank));
  }

  int bits = 0;
  std::optional<int64_t> axis;
  uint32_t block = 0;
  bool chooses_groups = false;
  bool stochastic = false;
  bool keeps_zero = false;
};

// Slightly wider bounds, whose grid has a level that decodes to exactly zero.
Result<Bounds> WithLevelAtZero(Bounds bounds, int bits) {
  if (bounds.low >= 0 || bounds.high < 0) return bounds;  // Zero is the lowest level, or no value.
  const auto steps = static_cast<float>((1 << bits) - 1);
  const float share_below = bounds.low / (bounds.low - bounds.high);
  const float steps_below =
      std::clamp(std::round(steps * share_below), 1.0F, bounds.high > 0 ? steps - 1 : steps);
  const float needed = steps * std::max(-bounds.low / steps_below,
                                        bounds.high / std::max(steps - steps_below, 1.0F));
  if (!std::isfinite(needed))
    return InvalidArgument("cannot quantize values from {} to {}", bounds.low, bounds.high);

  // The receiver derives the step from high - low, so that must give this very range again. It does
  // if the range has no bits among the last few of a float as large as the whole grid.
  int exponent = 0;
  std::frexp(QuantGrid::Spanning({0, needed}, bits).Top(), &exponent);
  const float unit = std::ldexp(1.0F, exponent - 20);
  const float range = std::ceil(needed / unit) * unit;
  const float low = -(steps_below * QuantGrid::Spanning({0, range}, bits).step);
  return Bounds{low, low + range};
}

// Widens each group's bounds to hold its values in this chunk, which must be finite.
Status WidenBounds(const QuantGroups& groups, uint64_t first, std::span<const float> values,
                   std::span<Bounds> bounds) {
  const uint64_t first_group = groups.WindowOf(first, values.size()).first;
  std::optional<Bounds> not_finite;
  groups.ForEachStretch(first, values.size(), [&](const QuantGroups::Run& run) {
    const Bounds found = run.length == 1 ? Bounds{values[run.offset], values[run.offset]}
                                         : kernels::MinMax(run.Of(values));
    if (!std::isfinite(found.low) || !std::isfinite(found.high)) not_finite = found;
    const uint64_t group = first_group + run.group;
    Bounds& own = bounds[group < bounds.size() ? group : group - bounds.size()];
    own = {std::min(own.low, found.low), std::max(own.high, found.high)};
  });
  return not_finite ? CheckFinite(DType::kF32, BytesOf(*not_finite)) : Status();
}

class QuantEncoder final : public ChunkEncoder {
 public:
  QuantEncoder(const Settings& settings, ChunkwiseInput input, QuantGroups groups)
      : settings_(settings), input_(std::move(input)), groups_(std::move(groups)) {
    if (settings.stochastic) seed_ = input_.seed;
  }

  Status Plan() {
    ASSIGN_OR_RETURN(const std::vector<float> sample, FindBounds());
    if (settings_.chooses_groups) {
      if (const QuantChoice choice(sample); !choice.SuitsOneRange(bounds_[0])) choice_ = choice;
    }
    RETURN_IF_ERROR(KeepZero(bounds_));
    for (const Bounds bounds : bounds_) {
      ASSIGN_OR_RETURN(const QuantGrid grid, UsableGrid(bounds, settings_.bits));
      error_bound_ = std::max(error_bound_, grid.ErrorBound() * (seed_ ? 2 : 1));
    }
    // A level at zero can widen a chosen group's step beyond the layer's, but never to twice that.
    if (choice_ && settings_.keeps_zero) error_bound_ *= 2;
    return {};
  }

  Result<size_t> Encode(const Chunk& chunk, MutableBytes out) const override {
    ASSIGN_OR_RETURN(const std::span<const float> values, ValuesFrom(chunk.first));
    ASSIGN_OR_RETURN(const QuantChunk grouped, choice_ ? AsChosen(chunk, values) : AsSet(chunk));
    return grouped.Write(values, seed_, out);
  }

  double ErrorBound() const override { return error_bound_; }

 private:
  Result<std::span<const float>> ValuesFrom(uint64_t first) const {
    ASSIGN_OR_RETURN(const ByteView bytes,
                     input_.read(static_cast<uint32_t>(first / kChunkElements)));
    return As<float>(bytes);
  }

  // In the same pass, it takes the sample that a choice of groups needs.
  Result<std::vector<float>> FindBounds() {
    constexpr float kInfinity = std::numeric_limits<float>::infinity();
    bounds_.assign(groups_.count(), {kInfinity, -kInfinity});
    const std::vector<size_t> positions =
        PositionsToSample(settings_.chooses_groups ? input_.elements : 0);
    std::vector<float> sample;
    for (uint64_t first = 0; first < input_.elements; first += kChunkElements) {
      ASSIGN_OR_RETURN(const std::span<const float> values, ValuesFrom(first));
      RETURN_IF_ERROR(WidenBounds(groups_, first, values, bounds_));
      while (sample.size() < positions.size() && positions[sample.size()] < first + values.size())
        sample.push_back(values[positions[sample.size()] - first]);
    }
    return sample;
  }

  Status KeepZero(std::span<Bounds> groups) const {
    if (!settings_.keeps_zero) return {};
    for (Bounds& bounds : groups) {
      ASSIGN_OR_RETURN(bounds, WithLevelAtZero(bounds, settings_.bits));
    }
    return {};
  }

  Result<QuantChunk> AsSet(const Chunk& chunk) const {
    const QuantGroups::Window window = groups_.WindowOf(chunk.first, chunk.count);
    std::vector<Bounds> bounds(window.count);
    for (size_t i = 0; i < window.count; ++i)
      bounds[i] = bounds_[(window.first + i) % bounds_.size()];
    return QuantChunk::Of(chunk, groups_, settings_.bits, bounds);
  }

  Result<QuantChunk> AsChosen(const Chunk& chunk, std::span<const float> values) const {
    QuantChoice::Grouping chosen = choice_->GroupingOf(chunk, values);
    RETURN_IF_ERROR(KeepZero(chosen.bounds));
    ASSIGN_OR_RETURN(QuantGroups groups,
                     QuantGroups::Of(chunk.shape, chosen.kind, chosen.parameter));
    return QuantChunk::Of(chunk, std::move(groups), settings_.bits, chosen.bounds);
  }

  Settings settings_;
  ChunkwiseInput input_;
  std::optional<uint64_t> seed_;  // Only for stochastic rounding.
  QuantGroups groups_;
  std::vector<Bounds> bounds_;
  std::optional<QuantChoice> choice_;  // If set, each chunk has groups of its own instead.
  double error_bound_ = 0;
};

class QuantCodec final : public Codec {
 public:
  CodecInfo Info() const override {
    return {IdOf(schema::CompressType::QUANT), "quant",
            "min-max quantization to bits=1 to 8, for each layer, axis=N, block=N or block=auto"};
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
    const auto read = [values = input.floats()](uint32_t index) -> Result<ByteView> {
      const auto rest = values.subspan(index * kChunkElements);
      return std::as_bytes(rest.first(std::min(rest.size(), kChunkElements)));
    };
    return PlanQuant(params, {input.shape, input.floats().size(), input.seed, read});
  }

  Status Decode(const Chunk& chunk, ByteView encoded, MutableBytes out) const override {
    ASSIGN_OR_RETURN(const QuantChunk read, QuantChunk::Read(chunk, encoded));
    read.Decode(encoded, AsMutable<float>(out));
    return {};
  }

  Status Validate(const Chunk& chunk, ByteView encoded) const override {
    return QuantChunk::Read(chunk, encoded).status();
  }

  Status Accumulate(const Chunk& chunk, ByteView encoded, double weight,
                    std::span<double> sum) const override {
    ASSIGN_OR_RETURN(const QuantChunk read, QuantChunk::Read(chunk, encoded));
    read.Accumulate(encoded, weight, sum);
    return {};
  }
};

}  // namespace

std::shared_ptr<const Codec> MakeQuantCodec() { return std::make_shared<QuantCodec>(); }

Result<std::unique_ptr<ChunkEncoder>> PlanQuant(const CodecParams& params, ChunkwiseInput input) {
  ASSIGN_OR_RETURN(const Settings settings, Settings::From(params));
  ASSIGN_OR_RETURN(QuantGroups groups, settings.GroupsOf(input.shape));
  auto encoder = std::make_unique<QuantEncoder>(settings, std::move(input), std::move(groups));
  RETURN_IF_ERROR(encoder->Plan());
  return encoder;
}

CodecParams QuantParamsForManifest(const CodecParams& params) {
  CodecParams::Values values = params.values();
  values.erase("zero");
  if (ChoosesGroups(params)) values.erase("block");
  return CodecParams(std::move(values));
}

}  // namespace fedpress
