// `threshold`: ±t wherever the magnitude reaches t (Strom 2015), in the two layouts of
// Deeplearning4j and with its rules for adapting t and clipping the residual.

#include <cmath>
#include <limits>
#include <vector>

#include "compression/codecs/sparse_codec.h"
#include "compression/kernels/magnitudes.h"

namespace fedpress {
namespace {

// After an update whose density lies outside this band, t moves by a twentieth of an octave.
constexpr double kLeastDensity = 1e-4;
constexpr double kMostDensity = 1e-2;
constexpr double kDecay = 0.9659363289248456;
constexpr uint64_t kUpdatesBetweenClippings = 5;
constexpr double kSmallestThreshold = 1e-37;
constexpr double kLargestThreshold = 1e37;

constexpr int32_t kSparse = 0;
constexpr int32_t kBitmap = 1;

// All is 32-bit words. The sparse body is `entries` signed indexes, from 1. The bitmap body has a
// word for each 16 elements, with a flag bit and, 16 bits up, a sign bit for each.
struct Header {
  int32_t entries;  // In a bitmap, the same as `length`.
  int32_t length;
  float threshold;
  int32_t form;
};

constexpr size_t SparseBytes(size_t entries) { return sizeof(Header) + 4 * entries; }
constexpr size_t BitmapBytes(size_t length) { return sizeof(Header) + 4 * (length / 16 + 1); }

struct Settings {
  static Result<Settings> From(const CodecParams& params) {
    RETURN_IF_ERROR(params.AllowOnly({"value", "start", "limit", "form", "clip"}));
    Settings settings;
    ASSIGN_OR_RETURN(settings.value,
                     params.Number("value", 0, kSmallestThreshold, kLargestThreshold));
    ASSIGN_OR_RETURN(settings.start,
                     params.Number("start", 0, kSmallestThreshold, kLargestThreshold));
    ASSIGN_OR_RETURN(settings.limit, params.Integer("limit", INT64_MAX, 0, INT32_MAX));
    ASSIGN_OR_RETURN(settings.form, params.Choice("form", {"auto", "sparse", "bitmap"}));
    ASSIGN_OR_RETURN(settings.clip, params.Number("clip", 5, 1, 1e9));
    if (params.Has("value") && params.Has("start")) {
      return InvalidArgument("give a fixed value or a start to adapt from, not both");
    }
    if (params.Has("limit") && settings.form == "bitmap")
      return InvalidArgument("a bitmap has no limit");
    return settings;
  }

  double value = 0;  // Zero if not given, like `start`.
  double start = 0;
  uint64_t limit = 0;
  std::string form;
  double clip = 0;
};

struct State {
  double threshold;  // For the next update; zero before the first that is not all zeros.
  uint64_t updates;
};

class ThresholdEncoder final : public ChunkEncoder {
 public:
  ThresholdEncoder(std::span<const float> values, float largest, const Settings& settings,
                   State& state)
      : values_(values),
        largest_(largest),
        end_(values.size()),
        hits_((values.size() + kChunkElements - 1) / kChunkElements),
        may_be_sparse_(settings.form != "bitmap"),
        may_be_bitmap_(settings.form != "sparse") {
    const double threshold = Choose(settings, state);
    threshold_ = static_cast<float>(threshold);
    const bool sends = SelectHits(settings.limit) || !may_be_sparse_;
    if (sends && state.updates > 0 && state.updates % kUpdatesBetweenClippings == 0) {
      residual_limit_ = settings.clip * threshold_;
    }
    ++state.updates;
    if (largest == 0 && state.threshold == 0) return;
    const double density = sends ? Density() : 0;
    const double factor = density < kLeastDensity  ? kDecay
                          : density > kMostDensity ? 1 / kDecay
                                                   : 1;
    state.threshold = std::clamp(threshold * factor, kSmallestThreshold, kLargestThreshold);
  }

  Result<size_t> Encode(const Chunk& chunk, MutableBytes out) const override {
    const auto length = static_cast<int32_t>(chunk.count);
    const std::span<const float> values = values_.subspan(
        chunk.first,
        std::clamp<uint64_t>(end_, chunk.first, chunk.first + chunk.count) - chunk.first);
    const std::span<uint32_t> body = AsMutable<uint32_t>(out.subspan(sizeof(Header)));
    if (IsBitmap(chunk.first / kChunkElements)) {
      std::ranges::fill(body.first(chunk.count / 16 + 1), 0);
      kernels::ForEachAtLeast(values, threshold_ / 2, [&](size_t i) {
        const uint32_t flag = std::abs(values[i]) >= threshold_ ? 1 : 0;
        body[i / 16] |= (flag | (values[i] < 0 ? 0x10000U : 0)) << i % 16;
      });
      Put(Header{length, length, threshold_, kBitmap}, out);
      return BitmapBytes(chunk.count);
    }
    size_t entries = 0;
    kernels::ForEachAtLeast(values, threshold_, [&](size_t i) {
      body[entries++] = static_cast<uint32_t>(values[i] < 0 ? -(i + 1) : i + 1);
    });
    Put(Header{static_cast<int32_t>(entries), length, threshold_, kSparse}, out);
    return SparseBytes(entries);
  }

  double ErrorBound() const override {
    return end_ < values_.size() ? largest_
                                 : std::max<double>(threshold_, double{largest_} - threshold_);
  }

  double ResidualLimit() const override { return residual_limit_; }

 private:
  // Deeplearning4j starts from 1e-4 and adapts over thousands of steps. A job has only some dozens
  // of rounds, so by default we start where the density is at the top of the band.
  double Choose(const Settings& settings, const State& state) const {
    for (const double given : {settings.value, state.threshold, settings.start}) {
      if (given > 0) return given;
    }
    const float top =
        kernels::KthLargestMagnitude(values_, ShareOf(values_.size(), kMostDensity)).magnitude;
    return std::clamp<double>(top > 0 ? top : largest_, kSmallestThreshold, kLargestThreshold);
  }

  // The limit keeps the first hits, not the largest; and a lone hit is not sent. Says if any is.
  bool SelectHits(uint64_t limit) {
    uint64_t total = 0;
    kernels::ForEachAtLeast(values_, threshold_, [&](size_t i) {
      if (total == limit) {
        end_ = std::min<uint64_t>(end_, i);
      } else {
        ++total;
        ++hits_[i / kChunkElements];
      }
    });
    if (total >= 2 || !may_be_sparse_) return total > 0;
    end_ = 0;
    std::ranges::fill(hits_, 0);
    return false;
  }

  size_t LengthOf(size_t chunk) const {
    return std::min(kChunkElements, values_.size() - chunk * kChunkElements);
  }

  bool IsBitmap(size_t chunk) const {
    return may_be_bitmap_ &&
           (!may_be_sparse_ || BitmapBytes(LengthOf(chunk)) < SparseBytes(hits_[chunk]));
  }

  // Words for each element, as the sparse form takes them, but no more than the bitmap's 1/16.
  double Density() const {
    double words = sizeof(Header) / 4.0;
    for (const uint32_t hits : hits_) words += hits;
    return std::min(words / static_cast<double>(values_.size()), 1.0 / 16);
  }

  std::span<const float> values_;
  float largest_;
  float threshold_ = 0;
  uint64_t end_;                // Nothing is sent from here on.
  std::vector<uint32_t> hits_;  // By chunk.
  bool may_be_sparse_;
  bool may_be_bitmap_;
  double residual_limit_ = std::numeric_limits<double>::infinity();
};

struct ThresholdFormat {
  static Status Read(const Chunk& chunk, ByteView encoded, auto emit) {
    if (encoded.size() < sizeof(Header)) return CheckEncodedSize(encoded, sizeof(Header));
    const auto header = Load<Header>(encoded);
    if (std::cmp_not_equal(header.length, chunk.count)) {
      return DataLoss("expected a length of {}, got {}", chunk.count, header.length);
    }
    if (!(header.threshold > 0 && std::isfinite(header.threshold))) {
      return DataLoss("expected a finite threshold above zero, got {}", header.threshold);
    }
    if (header.form == kSparse) return ReadSparse(header, encoded, emit);
    if (header.form == kBitmap && header.entries == header.length)
      return ReadBitmap(header, encoded, emit);
    return DataLoss("unknown form {} with {} entries", header.form, header.entries);
  }

  static Status ReadSparse(const Header& header, ByteView encoded, auto emit) {
    RETURN_IF_ERROR(CheckEncodedSize(encoded, SparseBytes(static_cast<uint32_t>(header.entries))));
    int64_t last = 0;
    for (size_t at = sizeof(Header); at < encoded.size(); at += 4) {
      const int64_t entry = Load<int32_t>(encoded, at);
      if (std::abs(entry) <= last || std::abs(entry) > header.length) {
        return DataLoss("expected an index above {} and up to {}, got {}", last, header.length,
                        entry);
      }
      last = std::abs(entry);
      emit(static_cast<size_t>(last - 1), entry < 0 ? -header.threshold : header.threshold);
    }
    return {};
  }

  // A sign without its flag means -t/2. There is no +t/2.
  static Status ReadBitmap(const Header& header, ByteView encoded, auto emit) {
    const auto length = static_cast<size_t>(header.length);
    RETURN_IF_ERROR(CheckEncodedSize(encoded, BitmapBytes(length)));
    const std::array<float, 4> meanings = {0, header.threshold, -header.threshold / 2,
                                           -header.threshold};
    for (size_t first = 0; first <= length; first += 16) {
      const auto word = Load<uint32_t>(encoded, sizeof(Header) + first / 4);
      for (uint32_t set = (word | word >> 16) & 0xffff; set != 0; set &= set - 1) {
        const auto bit = static_cast<size_t>(std::countr_zero(set));
        if (first + bit >= length) return DataLoss("a bit is set beyond {} elements", length);
        emit(first + bit, meanings[(word >> bit & 1) | (word >> (bit + 15) & 2)]);
      }
    }
    return {};
  }
};

class ThresholdCodec final : public SparseCodec<ThresholdFormat> {
 public:
  CodecInfo Info() const override {
    return {IdOf(schema::CompressType::THRESHOLD), "threshold",
            "plus or minus t where the magnitude reaches t; adaptive, or value=t"};
  }

  Result<CodecTraits> Check(const CodecParams& params) const override {
    ASSIGN_OR_RETURN(const Settings settings, Settings::From(params));
    return CodecTraits{
        .updates_only = true,
        .unfit_for_training = settings.limit < 2 ? "a limit below 2 never sends anything" : ""};
  }

  Result<std::unique_ptr<ChunkEncoder>> Plan(const CodecParams& params,
                                             const PlanInput& input) const override {
    ASSIGN_OR_RETURN(const Settings settings, Settings::From(params));
    ASSIGN_OR_RETURN(const kernels::Bounds bounds, kernels::FiniteBounds(input.floats()));
    auto state = Load<State>(input.state);
    auto encoder = std::make_unique<ThresholdEncoder>(
        input.floats(), kernels::LargestMagnitude(bounds), settings, state);
    Put(state, input.state);
    return encoder;
  }
};

}  // namespace

std::shared_ptr<const Codec> MakeThresholdCodec() { return std::make_shared<ThresholdCodec>(); }

}  // namespace fedpress
