// `entropy`: a uniform step, chosen so that the tensor meets a rate, and then entropy coding.
//
// At low rates most levels are zero, so what is coded is each nonzero level and the gap before it.
// That takes time in proportion to the nonzeros, and gains from their clustering in a layer's busy
// rows, which coding each level alone would not.

#include <bit>
#include <cmath>
#include <optional>
#include <vector>

#include "compression/codecs/sparse_codec.h"
#include "compression/kernels/magnitudes.h"
#include "compression/kernels/nonzeros.h"
#include "compression/kernels/rans.h"
#include "core/hash.h"

namespace fedpress {
namespace {

constexpr double kDefaultBits = 0.5;
constexpr double kLeastBitsForModels = 2;
constexpr uint64_t kLeastBudgetBytes = 256;  // Less would go on headers, and carry nothing.
constexpr float kLargestMagnitude = 1e37F;
constexpr float kFinestStep = 1e-37F;
constexpr float kMostLevels = 0x1p22F;

// A level begins this many steps above the one before, not half a step: small levels are cheap, so
// rounding toward them buys a finer step. Header::shift undoes the bias.
constexpr float kRoundUpAt = 0.62F;

// value = centre ± (level * step + shift), or centre for level 0.
struct Header {
  float centre;
  float step;
  float shift;
  uint32_t nonzeros;
};

using kernels::Nonzeros;

// At least the size of the encoded chunk, and at most a few bytes more.
uint64_t BytesOf(const Nonzeros& nonzeros) {
  if (nonzeros.count == 0) return sizeof(Header);
  const rans::Table gaps(nonzeros.gap_counts);
  const rans::Table levels(nonzeros.level_counts);
  const uint64_t bits =
      gaps.BitsFor(nonzeros.gap_counts) + levels.BitsFor(nonzeros.level_counts) + nonzeros.count;
  return sizeof(Header) + gaps.bytes() + levels.bytes() + rans::kStateBytes + bits / 32 * 4;
}

class Quantizer {
 public:
  // The threshold of level 1 varies a little along the tensor. Otherwise equal magnitudes, as
  // sign-based optimizers make, would be sent all or none, and at a low rate never.
  Quantizer(float centre, float step) : centre_(centre), step_(step) {
    for (size_t i = 0; i < thresholds_.size(); ++i) {
      const auto turn = static_cast<float>(i * 39 % thresholds_.size());
      thresholds_[i] = step * (kRoundUpAt + (turn - 32) / 2048);
    }
  }

  float centre() const { return centre_; }
  float step() const { return step_; }

  // Valid until this thread's next call.
  const Nonzeros& NonzerosOf(std::span<const float> chunk) const {
    thread_local Buffer memory;
    Nonzeros& nonzeros = memory.ResetAs<Nonzeros>(1)[0];
    nonzeros.Find(chunk, {centre_, thresholds_, 1 / step_, 1 - kRoundUpAt});
    return nonzeros;
  }

  uint64_t BytesFor(std::span<const float> tensor) const {
    uint64_t bytes = 0;
    for (size_t first = 0; first < tensor.size(); first += kChunkElements)
      bytes += BytesOf(
          NonzerosOf(tensor.subspan(first, std::min(kChunkElements, tensor.size() - first))));
    return bytes;
  }

 private:
  float centre_;
  float step_;
  std::array<float, 64> thresholds_{};
};

// A first look at a tensor, from a thousand or so of its values.
class Sample {
 public:
  explicit Sample(std::span<const float> tensor) {
    const size_t count = std::min<size_t>(tensor.size(), 1021);
    for (size_t i = 0; i < count; ++i) {
      values_.push_back(tensor[count == tensor.size() ? i : RandomBits(0, i) % tensor.size()]);
    }
    // Levels lie around zero, unless the values clearly do not, as a norm layer's scales.
    const float median = Quantile(values_, 0.5);
    if (EnergyAround(median) < 0.8 * EnergyAround(0)) centre_ = median;
    for (float& value : values_) value = std::abs(value - centre_);
  }

  float centre() const { return centre_; }

  // A nonzero costs about six bits while they are few; after that each bit halves the step.
  float GuessStep(double bits) const {
    const float step = Quantile(values_, 1 - std::min(bits, 2.0) / 6) / kRoundUpAt;
    return std::ldexp(step, -static_cast<int>(std::max(bits - 2, 0.0)));
  }

 private:
  double EnergyAround(double point) const {
    double total = 0;
    for (const float value : values_) total += (value - point) * (value - point);
    return total;
  }

  static float Quantile(std::vector<float> values, double share) {
    const auto rank = static_cast<ptrdiff_t>(share * static_cast<double>(values.size() - 1));
    std::ranges::nth_element(values, values.begin() + rank);
    return values[static_cast<size_t>(rank)];
  }

  std::vector<float> values_;
  float centre_ = 0;
};

// A positive float's bits are nearly its logarithm, and unlike std::log the same everywhere.
double Log(double value) { return std::bit_cast<int32_t>(static_cast<float>(value)); }
float Exp(double log) { return std::bit_cast<float>(static_cast<int32_t>(log)); }

// The finest step, near enough, at which the tensor takes no more than `budget` bytes. The size is
// close to a power of the step, so the secant method on logarithms needs three or four passes.
float FindStep(std::span<const float> tensor, const Sample& sample, float reach, uint64_t budget) {
  constexpr int kMostPasses = 32;
  constexpr int kPassesBeforeBisecting = 6;
  constexpr double kResolution = 2048;  // A part in 4000 of the step.
  const auto most = static_cast<double>(budget);
  const double bits = 8 * most / static_cast<double>(tensor.size());

  double too_fine = Log(std::max(reach / kMostLevels, kFinestStep));
  double fits = std::max(Log(2 * reach), too_fine);  // Every level is zero.
  double log_step = Log(sample.GuessStep(bits));
  double slope = -1.4 / std::max(bits, 0.6);
  std::optional<std::pair<double, double>> last;
  for (int pass = 0; pass < kMostPasses && fits - too_fine > kResolution; ++pass) {
    const bool bisect = pass >= kPassesBeforeBisecting && pass % 2 == 0;
    if (bisect || !(log_step > too_fine && log_step < fits)) log_step = (too_fine + fits) / 2;
    const auto bytes =
        static_cast<double>(Quantizer(sample.centre(), Exp(log_step)).BytesFor(tensor));
    (bytes <= most ? fits : too_fine) = log_step;
    if (bytes <= most && bytes >= 0.98 * most) break;

    const double excess = Log(bytes) - Log(0.99 * most);
    if (last && (excess - last->second) * (log_step - last->first) < 0) {
      slope = (excess - last->second) / (log_step - last->first);
    }
    last = {log_step, excess};
    log_step -= excess / slope;
  }
  return Exp(fits);
}

class EntropyEncoder final : public ChunkEncoder {
 public:
  EntropyEncoder(std::span<const float> values, Quantizer quantizer, float largest)
      : values_(values), quantizer_(quantizer), largest_(largest) {}

  Result<size_t> Encode(const Chunk& chunk, MutableBytes out) const override {
    const Nonzeros& nonzeros = quantizer_.NonzerosOf(values_.subspan(chunk.first, chunk.count));
    Header header{quantizer_.centre(), quantizer_.step(), 0, nonzeros.count};
    Put(header, out);
    if (nonzeros.count == 0) return sizeof(Header);

    const rans::EncodingTable gaps(nonzeros.gap_counts);
    const rans::EncodingTable levels(nonzeros.level_counts);
    gaps.table.Write(out.subspan(sizeof(Header)));
    levels.table.Write(out.subspan(sizeof(Header) + gaps.table.bytes()));
    const size_t prefix = sizeof(Header) + gaps.table.bytes() + levels.table.bytes();

    rans::Encoder encoder(out.subspan(prefix, BytesOf(nonzeros) + 64));
    const double step = header.step;
    double total_shift = 0;
    // The sum goes forwards, in the time that the coder spends waiting on its own state.
    for (size_t i = nonzeros.count, forward = 0; i-- > 0; ++forward) {
      const uint32_t sign = std::bit_cast<uint32_t>(nonzeros.offsets[i]) >> 31;
      encoder.Add(levels, nonzeros.level_classes[i], nonzeros.levels[i] << 1 | sign,
                  /*flag_bits=*/1);
      encoder.Add(gaps, nonzeros.gap_classes[i], nonzeros.gap(i));
      total_shift += std::abs(nonzeros.offsets[forward]) - (nonzeros.levels[forward] + 1) * step;
    }
    header.shift = static_cast<float>(total_shift / nonzeros.count);
    Put(header, out);
    const ByteView stream = encoder.Finish();
    std::memmove(&out[prefix], stream.data(), stream.size());
    return prefix + stream.size();
  }

  double ErrorBound() const override { return 1.02 * quantizer_.step() + 0x1p-20 * largest_; }

 private:
  std::span<const float> values_;
  Quantizer quantizer_;
  float largest_;
};

struct EntropyFormat {
  static Status Read(const Chunk& chunk, ByteView encoded, auto emit) {
    if (encoded.size() < sizeof(Header)) return CheckEncodedSize(encoded, sizeof(Header));
    const auto header = Load<Header>(encoded);
    if (!std::isfinite(header.centre))
      return DataLoss("expected a finite centre, got {}", header.centre);
    size_t next = 0;
    const auto emit_centre_until = [&](size_t end) {
      for (size_t i = next; header.centre != 0 && i < end; ++i) emit(i, header.centre);
    };
    if (header.nonzeros == 0) {
      emit_centre_until(chunk.count);
      return CheckEncodedSize(encoded, sizeof(Header));
    }

    encoded = encoded.subspan(sizeof(Header));
    ASSIGN_OR_RETURN(const rans::Table gap_table, rans::Table::Take(encoded));
    ASSIGN_OR_RETURN(const rans::Table level_table, rans::Table::Take(encoded));
    if (encoded.size() < rans::kStateBytes) return DataLoss("the coded levels are cut short");
    const rans::DecodingTable gaps(gap_table);
    const rans::DecodingTable levels(level_table);
    rans::Decoder decoder(encoded);
    for (uint32_t read = 0; read < header.nonzeros; ++read) {
      const size_t index = next + decoder.Next(gaps);
      if (index >= chunk.count)
        return DataLoss("index {} is beyond {} elements", index, chunk.count);
      const uint32_t code = decoder.Next(levels, /*flag_bits=*/1);
      const float distance = static_cast<float>((code >> 1) + 1) * header.step + header.shift;
      const float value =
          header.centre + std::bit_cast<float>(std::bit_cast<uint32_t>(distance) ^ code << 31);
      if (!std::isfinite(value)) return DataLoss("expected finite values, got {}", value);
      emit_centre_until(index);
      emit(index, value);
      next = index + 1;
    }
    emit_centre_until(chunk.count);
    return decoder.ended_cleanly() ? Status() : DataLoss("the coded levels are damaged");
  }
};

class EntropyCodec final : public SparseCodec<EntropyFormat> {
 public:
  CodecInfo Info() const override {
    return {IdOf(schema::CompressType::ENTROPY), "entropy",
            "uniform steps and entropy coding, at bits=0.1 to 8 per value"};
  }

  Result<CodecTraits> Check(const CodecParams& params) const override {
    RETURN_IF_ERROR(params.AllowOnly({"bits"}));
    ASSIGN_OR_RETURN(const double bits, Bits(params));
    return CodecTraits{.updates_only = bits < kLeastBitsForModels};
  }

  Result<std::unique_ptr<ChunkEncoder>> Plan(const CodecParams& params,
                                             const PlanInput& input) const override {
    const std::span<const float> values = input.floats();
    ASSIGN_OR_RETURN(const double bits, Bits(params));
    ASSIGN_OR_RETURN(const kernels::Bounds bounds, kernels::FiniteBounds(values));
    const float largest = kernels::LargestMagnitude(bounds);
    if (largest > kLargestMagnitude) {
      return InvalidArgument("cannot code magnitudes above {}, got {}", kLargestMagnitude, largest);
    }
    const auto budget = static_cast<uint64_t>(bits * static_cast<double>(values.size()) / 8);
    const Sample sample(values);
    const float reach = std::max(bounds.high - sample.centre(), sample.centre() - bounds.low);
    const float step = FindStep(values, sample, reach, std::max(budget, kLeastBudgetBytes));
    return std::make_unique<EntropyEncoder>(values, Quantizer(sample.centre(), step), largest);
  }

 private:
  static Result<double> Bits(const CodecParams& params) {
    return params.Number("bits", kDefaultBits, 0.1, 8);
  }
};

}  // namespace

std::shared_ptr<const Codec> MakeEntropyCodec() { return std::make_shared<EntropyCodec>(); }

}  // namespace fedpress
