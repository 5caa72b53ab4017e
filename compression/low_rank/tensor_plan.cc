#include "compression/low_rank/tensor_plan.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <numbers>

#include "compression/kernels/magnitudes.h"
#include "core/errors.h"
#include "core/hash.h"

namespace fedpress::low_rank {
namespace {

// In squared steps. It is what one more bit removes where values are rounded finely: 2 ln 2 / 12.
constexpr double kPriceOfBit = 0.12;

constexpr float kLargestMagnitude = 1e22F;
constexpr size_t kMostFactorBytes = 400'000;  // They share a chunk with its part of the rest.

// To within 0.005 and, unlike std::log2, the same everywhere.
double Log2(double value) {
  const auto bits = std::bit_cast<uint64_t>(value);
  const double fraction = static_cast<double>(bits & ((uint64_t{1} << 52) - 1)) * 0x1p-52;
  return static_cast<int>(bits >> 52) - 1023 + fraction + 0.346 * fraction * (1 - fraction);
}

float RoundedDown(float value, uint32_t resolution) {
  return std::bit_cast<float>(std::bit_cast<uint32_t>(value) / resolution * resolution);
}

// Rounds `unit` times `length`, and returns the levels' overlap with `unit` and their squared norm.
// Small levels are cheap, so it leans towards them, and more so where most are zero.
std::pair<double, double> Quantize(std::span<const float> unit, double length,
                                   std::vector<int32_t>& levels) {
  const double mean_square = length * length / static_cast<double>(unit.size());
  const auto lift = static_cast<float>(0.45 - 0.15 / (1 + 4 * mean_square));
  const float largest = kernels::LargestMagnitude(kernels::MinMax(unit));
  const auto scale = static_cast<float>(std::min<double>(length, (kMostFactorLevel - 1) / largest));
  std::vector<float> rounded(unit.size());
  levels.resize(unit.size());
  for (size_t i = 0; i < unit.size(); ++i) {
    levels[i] = static_cast<int32_t>(unit[i] * scale + std::copysign(lift, unit[i]));
    rounded[i] = static_cast<float>(levels[i]);
  }
  return {Dot(rounded, unit), Dot(rounded, rounded)};
}

// Of a vector of this length in steps, with roughly Laplace-distributed elements.
double EstimateVectorBits(size_t size, double length) {
  const auto count = static_cast<double>(size);
  return count * Log2(1 + 10 * length * length / count) / 2;
}

}  // namespace

double TensorPlan::Cost::total() const { return error + kPriceOfBit * bits; }

Result<TensorPlan> TensorPlan::Of(std::span<const float> values, MatrixShape shape, double bits,
                                  uint64_t seed) {
  ASSIGN_OR_RETURN(const kernels::Bounds bounds, kernels::FiniteBounds(values));
  TensorPlan plan;
  plan.largest_ = kernels::LargestMagnitude(bounds);
  if (plan.largest_ > kLargestMagnitude) {
    return InvalidArgument("cannot code magnitudes above {}, got {}", kLargestMagnitude,
                           plan.largest_);
  }
  plan.shape_ = shape;
  plan.seed_ = seed;
  plan.elements_ = static_cast<double>(values.size());
  plan.scale_ = 1 / RoundedDown(std::max(plan.largest_, kFinestStep), 1 << 23);
  // The rarer an entry of the rest, the more bits it takes, and the more it must remove.
  plan.round_up_at_ = static_cast<float>(0.56 + 0.5 / (1 + 2 * bits));
  plan.Survey(values);
  if (shape.most_rank == 0 || plan.largest_ < kFinestStep) return plan;

  // A level takes two bits or so, and the last pairs that are found are of little use.
  const double rank = bits * plan.elements_ / static_cast<double>(shape.rows + shape.columns) / 2;
  plan.pairs_sought_ = std::min<size_t>(static_cast<size_t>(rank + 8) / 32 * 32 + 32, 256);
  plan.pairs_ = LeadingPairs(values, shape.rows, plan.scale_, plan.pairs_sought_, seed);
  return plan;
}

void TensorPlan::Survey(std::span<const float> values) {
  constexpr size_t kSamples = 1 << 14;
  constexpr uint32_t kBins = 256;
  std::vector<float> scaled;
  double sum = 0;
  for (size_t first = 0; first < values.size(); first += kChunkElements) {
    scaled.resize(std::min(kChunkElements, values.size() - first));
    for (size_t i = 0; i < scaled.size(); ++i) scaled[i] = values[first + i] * scale_;
    squared_norm_ += Dot(scaled, scaled) / (double{scale_} * scale_);
    for (size_t i = 0; shape_.most_rank == 0 && i < scaled.size(); ++i) sum += values[first + i];
  }
  // In a matrix, one component does the centre's work.
  const double mean = sum / elements_;
  if (mean * sum > 0.2 * squared_norm_ && std::abs(mean) > 0x1p24 * kFinestStep)
    centre_ = static_cast<float>(mean);
  energy_ = std::max(0.0, squared_norm_ - centre_ * sum);

  const size_t count = std::min(values.size(), kSamples);
  const uint32_t top = std::max(kBins, std::bit_cast<uint32_t>(2 * largest_) >> 20);
  std::array<uint32_t, kBins> counts{};
  for (size_t i = 0; i < count; ++i) {
    const float value = values[count == values.size() ? i : RandomBits(0, i) % values.size()];
    const uint32_t bin = top - (std::bit_cast<uint32_t>(std::abs(value - centre_)) >> 20);
    if (bin < kBins) ++counts[bin];
  }
  for (uint32_t bin = 0; bin < kBins; ++bin) {
    if (counts[bin] == 0) continue;
    histogram_.push_back(
        {std::bit_cast<float>((top - bin) << 20 | 1 << 19),
         static_cast<float>(counts[bin] * elements_ / static_cast<double>(count))});
  }
}

bool TensorPlan::WantsMore(float step) const {
  return pairs_sought_ < shape_.most_rank &&
         4 * EstimateWithFactors(OwnStep(step)).rank > 3 * pairs_sought_;
}

void TensorPlan::FindMore(std::span<const float> values) {
  pairs_sought_ = std::min<size_t>(2 * pairs_sought_, 256);
  pairs_ = LeadingPairs(values, shape_.rows, scale_, pairs_sought_, seed_);
}

double TensorPlan::coarsest_step() const { return 4 * std::sqrt(squared_norm_); }

// Beside an extreme outlier, levels would overflow.
float TensorPlan::OwnStep(float step) const {
  return RoundedDown(std::max(step, largest_ * 0x1p-20F), kStepResolution);
}

// What it saves to take `gain` out of a rest with this energy, both in squared steps. While the
// rest is too small to be sent, that is error; above that, it is the bits of Gaussian values.
double TensorPlan::Worth(double energy, double gain) const {
  const double knee = kPriceOfBit * elements_;
  const auto cost = [knee](double left) {
    return left <= knee ? left : knee * (1 + std::numbers::ln2 * Log2(left / knee));
  };
  return gain < energy / 8 ? gain * std::min(1.0, knee / (energy - gain / 2))
                           : cost(energy) - cost(energy - gain);
}

// For values that are distributed as the tensor's are, times `per_step`.
TensorPlan::Cost TensorPlan::EstimateRest(double per_step) const {
  Cost cost;
  double entries = 0;
  double levels = 0;
  for (const Bin& bin : histogram_) {
    const double steps = bin.magnitude * per_step;
    const double sent = bin.count * std::clamp((steps / round_up_at_ - 1) * 10 + 0.5, 0.0, 1.0);
    entries += sent;
    levels += sent > 0 ? sent * Log2(std::max(1.0, 2.4 * steps - 1)) : 0;
    cost.error += sent / 12 + (bin.count - sent) * steps * steps;
  }
  const auto bits_for = [this](double count) {
    return count > 0 ? count * Log2(elements_ / count) : 0;
  };
  cost.bits = bits_for(entries) + bits_for(elements_ - entries) + entries + levels;
  return cost;
}

TensorPlan::Cost TensorPlan::EstimateWithFactors(float step) const {
  const double whole = energy_ / step / step;
  double energy = whole;
  Cost factors;
  for (const SingularPair& pair : pairs_) {
    const double length = double{pair.value} / scale_ / step;
    const double gain = length * length - static_cast<double>(shape_.rows + shape_.columns) / 12;
    const double bits =
        EstimateVectorBits(shape_.rows, length) + EstimateVectorBits(shape_.columns, length);
    if (factors.rank == shape_.most_rank || Worth(energy, gain) <= kPriceOfBit * bits) break;
    energy = std::max(0.0, energy - gain);
    factors.bits += bits;
    ++factors.rank;
  }
  const Cost rest = EstimateRest((factors.rank > 0 ? std::sqrt(energy / whole) : 1) / step);
  return {factors.bits + rest.bits, rest.error, factors.rank};
}

double TensorPlan::EstimateBytes(float step) const {
  const double headers = 5 * std::ceil(elements_ / kChunkElements);
  return headers + EstimateWithFactors(OwnStep(step)).bits / 8;
}

// Takes one pair after the other, until one is not worth the bits that it turns out to need.
std::vector<Component> TensorPlan::ChooseComponents(float step, FactorWriter& writer) const {
  std::vector<Component> components;
  double energy = energy_ / step / step;
  for (const SingularPair& pair : pairs_) {
    const double length = double{pair.value} / scale_ / step;
    Component next;
    const auto [left_overlap, left_square] = Quantize(pair.left, length, next.left);
    const auto [right_overlap, right_square] = Quantize(pair.right, length, next.right);
    const double overlap = length * left_overlap * right_overlap;
    if (components.size() == shape_.most_rank || overlap == 0) break;
    const double weight = overlap / (left_square * right_square);
    next.weight = RoundedDown(static_cast<float>(weight * (1 + 0x1p-8)), kWeightResolution);
    if (next.weight < kLeastWeight || next.weight >= kWeightsBelow) break;

    const double gain = weight * overlap;
    const auto bits = static_cast<double>(8 * writer.Try(next));
    if (Worth(energy, gain) <= kPriceOfBit * bits || writer.bytes() > kMostFactorBytes) break;
    writer.Keep();
    components.push_back(std::move(next));
    energy = std::max(0.0, energy - gain);
  }
  return components;
}

CodedTensor TensorPlan::Encode(std::span<const float> values, float step) const {
  step = OwnStep(step);
  FactorWriter writer(shape_);
  const Factors factors(shape_, step, ChooseComponents(step, writer));
  if (factors.rank() == 0) return EncodeChunks(values, step, factors, {});
  CodedTensor coded = EncodeChunks(values, step, factors, AsBytes(writer.Finish()));

  // A few large values are cheaper on their own than as components.
  const auto total = [step](const CodedTensor& tensor) {
    return Cost{8 * static_cast<double>(tensor.bytes), tensor.squared_error / step / step}.total();
  };
  if (EstimateRest(1.0 / step).total() > total(coded)) return coded;
  CodedTensor plain = EncodeChunks(values, step, {}, {});
  return total(plain) < total(coded) ? std::move(plain) : std::move(coded);
}

CodedTensor TensorPlan::EncodeChunks(std::span<const float> values, float step,
                                     const Factors& factors, ByteView coded_factors) const {
  // The threshold varies a little along the tensor. Otherwise equal magnitudes, as sign-based
  // optimizers make, would be sent all or none, and at a low rate never.
  std::array<float, 64> thresholds{};
  for (size_t i = 0; i < thresholds.size(); ++i)
    thresholds[i] = round_up_at_ + (static_cast<float>(i * 39 % thresholds.size()) - 32) / 1024;
  const bool centre_pays =
      double{centre_} * centre_ * static_cast<double>(std::min(kChunkElements, values.size())) >
      40 * kPriceOfBit * step * step;
  const float per_step = 1 / step;

  CodedTensor coded{.squared_norm = squared_norm_, .error_bound = 1.5 * step + 0x1p-18 * largest_};
  Rest rest{.centre = centre_pays ? centre_ : 0};
  for (size_t first = 0; first < values.size(); first += kChunkElements) {
    const std::span<float> left =
        factors.Product(first, std::min(kChunkElements, values.size() - first));
    const float* source = &values[first];
    const float centre = rest.centre;
    for (size_t i = 0; i < left.size(); ++i) left[i] = (source[i] - left[i] - centre) * per_step;

    double total_shift = 0;
    rest.entries.clear();
    kernels::ForEachAtLeast(left, 0, thresholds, [&](size_t i) {
      const float magnitude = std::min(std::abs(left[i]), static_cast<float>(kMostRestLevel));
      const int32_t level = std::max(1, static_cast<int32_t>(magnitude + 0.42F));
      rest.entries.push_back({static_cast<uint32_t>(i), left[i] < 0 ? -level : level});
      total_shift += magnitude - static_cast<float>(level);
    });
    const double shift =
        total_shift / static_cast<double>(std::max<size_t>(rest.entries.size(), 1));
    rest.shift = std::clamp(static_cast<int>(std::round(shift * kShiftsInStep)), -32, 31);
    for (const Rest::Entry entry : rest.entries) left[entry.index] -= rest.ValueOf(entry, 1);

    coded.squared_error += double{step} * step * Dot(left, left);
    coded.payloads.push_back(Payload{step, factors.rank() > 0,
                                     first == 0 ? coded_factors : ByteView(),
                                     AsBytes(rest.Encode(left.size()))}
                                 .Serialize());
    coded.bytes += coded.payloads.back().size();
  }
  return coded;
}

}  // namespace fedpress::low_rank
