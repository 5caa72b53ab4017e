// Adaptive binary arithmetic coding. It sends no tables, so it suits messages of a few bytes too.
//
// The encoder and the decoder have one interface, so that a format is written once, as a template
// over both: each call takes the value to encode, which a decoder ignores, and returns the value
// that was coded. All arithmetic is on integers, so the bytes are the same everywhere.

#ifndef FEDPRESS_COMPRESSION_LOW_RANK_RANGE_CODER_H_
#define FEDPRESS_COMPRESSION_LOW_RANK_RANGE_CODER_H_

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <string>

#include "compression/kernels/rans.h"
#include "core/bytes.h"

namespace fedpress::low_rank {

inline constexpr uint32_t kCertain = 1 << 16;  // The unit of chances.

// The interval [low, high] of 32-bit numbers that the bits so far leave.
class Interval {
 protected:
  uint32_t Split(uint32_t chance) const {
    return low_ + static_cast<uint32_t>(uint64_t{high_ - low_} * chance >> 16);
  }

  // Calls settle(byte) for each leading byte that can no longer change.
  void Narrow(bool bit, uint32_t split, auto settle) {
    high_ = bit ? split : high_;
    low_ = bit ? low_ : split + 1;
    for (; (low_ ^ high_) >> 24 == 0; low_ <<= 8, high_ = high_ << 8 | 0xff) settle(low_ >> 24);
  }

  uint32_t low_ = 0;
  uint32_t high_ = UINT32_MAX;
};

// A copy is a point to return to.
class RangeEncoder : Interval {
 public:
  // `out` must outlive this.
  explicit RangeEncoder(std::string& out) : out_(&out), size_(out.size()) {}

  // `chance` is that of a 1.
  bool Bit(uint32_t chance, bool bit) {
    Narrow(bit, Split(chance), [this](uint32_t byte) {
      out_->push_back(static_cast<char>(byte));
      ++size_;
    });
    return bit;
  }

  size_t bytes() const { return size_; }

  // Drops whatever a later copy has written, and ends the bytes.
  void Finish() {
    out_->resize(size_);
    out_->push_back(static_cast<char>(high_ >> 24));
  }

 private:
  std::string* out_;
  size_t size_;
};

// Any bytes give some bits and no bad read.
class RangeDecoder : Interval {
 public:
  explicit RangeDecoder(ByteView bytes) : bytes_(bytes) {
    while (next_ < sizeof(code_)) Refill();
  }

  bool Bit(uint32_t chance, bool /*ignored*/) {
    const uint32_t split = Split(chance);
    const bool bit = code_ <= split;
    Narrow(bit, split, [this](uint32_t /*byte*/) { Refill(); });
    return bit;
  }

  bool is_past_end() const { return next_ > bytes_.size() + 3; }
  bool is_at_end() const { return next_ == bytes_.size() + 3; }

 private:
  void Refill() {
    code_ = code_ << 8 | (next_ < bytes_.size() ? static_cast<uint32_t>(bytes_[next_]) : 0);
    ++next_;
  }

  ByteView bytes_;
  size_t next_ = 0;
  uint32_t code_ = 0;
};

// The low `count` bits of a number, each as likely as not.
uint32_t CodeRaw(auto& coder, uint32_t number, int count) {
  uint32_t coded = 0;
  while (count-- > 0) coded = coded << 1 | coder.Bit(kCertain / 2, (number >> count & 1) != 0);
  return coded;
}

// An Exp-Golomb code, for a number below 2^25 - 1.
uint32_t CodeUnbounded(auto& coder, uint32_t number) {
  int width = 0;
  while (width < 24 && coder.Bit(kCertain / 2, (number + 1) >> (width + 1) != 0)) ++width;
  return (1U << width | CodeRaw(coder, number + 1, width)) - 1;
}

// Learns the chance of one kind of bit: quickly at first, and then from the last 256 or so.
class BitModel {
 public:
  BitModel() = default;
  explicit constexpr BitModel(uint32_t chance) : chance_(static_cast<uint16_t>(chance)) {}

  bool Code(auto& coder, bool bit) {
    bit = coder.Bit(chance_, bit);
    const int target = bit ? kCertain - 32 : 32;
    chance_ = static_cast<uint16_t>(chance_ + ((target - chance_) >> (std::bit_width(seen_) - 1)));
    seen_ += seen_ < 256 ? 1 : 0;
    return bit;
  }

 private:
  uint16_t chance_ = kCertain / 2;
  uint16_t seen_ = 12;  // The first chance counts as so many bits.
};

// Codes whole numbers whose size is roughly known: the high part in unary, and the low bits raw.
// For each expected size it begins with a geometric distribution, and learns the true one.
class NumberModel {
 public:
  static constexpr uint32_t kOne = 64;  // The unit of `expected`.

  constexpr NumberModel() {
    for (uint32_t context = 0; context < kContexts; ++context) {
      const uint32_t mean = SmallestIn(std::min(context, kSmallContexts - 2 + context % 2)) + 1;
      models_[context].fill(BitModel(kCertain * mean / (mean + kOne)));
    }
  }

  // The smallest number in a class of rans::ClassOf.
  static constexpr uint32_t SmallestIn(uint32_t size_class) {
    return size_class < 2 ? size_class : (2 + size_class % 2) << rans::RawBitsOf(size_class);
  }

  uint64_t Code(auto& coder, uint32_t number, uint32_t expected) {
    const int low_bits = static_cast<int>(std::bit_width(expected / (2 * kOne)));
    auto& models = models_[rans::ClassOf(expected >> low_bits) + (low_bits > 0 ? 2 : 0)];
    const uint32_t wanted = number >> low_bits;
    uint32_t high = 0;
    while (high < kLongestUnary && models[std::min(high, kPlaces - 1)].Code(coder, wanted > high))
      ++high;
    if (high == kLongestUnary) high += CodeUnbounded(coder, wanted - kLongestUnary);
    return uint64_t{high} << low_bits | CodeRaw(coder, number, low_bits);
  }

 private:
  static constexpr uint32_t kSmallContexts = rans::ClassOf(2 * kOne);
  static constexpr uint32_t kContexts = kSmallContexts + 2;
  static constexpr uint32_t kPlaces = 5;
  static constexpr uint32_t kLongestUnary = 12;

  std::array<std::array<BitModel, kPlaces>, kContexts> models_;
};

}  // namespace fedpress::low_rank

#endif  // FEDPRESS_COMPRESSION_LOW_RANK_RANGE_CODER_H_
