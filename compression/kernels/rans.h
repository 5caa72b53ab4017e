// Entropy coding of whole numbers with rANS (Duda 2013). A number is split into a class, which is
// coded by its frequency, and raw bits that place it within the class. All arithmetic is on
// integers, so the bytes are the same everywhere.

#ifndef FEDPRESS_COMPRESSION_KERNELS_RANS_H_
#define FEDPRESS_COMPRESSION_KERNELS_RANS_H_

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "core/bytes.h"
#include "fedpress/status.h"

namespace fedpress::rans {

#if defined(__SIZEOF_INT128__) && SIZE_MAX > UINT32_MAX
#define FEDPRESS_MULTIPLIES_WIDELY
using Wide = __uint128_t;
#endif

// 0 to 3 have a class each; above that there are two classes for each power of two, up to 2^24.
inline constexpr size_t kClasses = 48;
inline constexpr int kPrecisionBits = 12;  // Frequencies add up to 2^12.
inline constexpr uint64_t kStateFloor = uint64_t{1} << 31;
inline constexpr size_t kStateBytes = 8;

constexpr uint32_t ClassOf(uint32_t number) {
  const int raw_bits = static_cast<int>(std::bit_width(number | 2)) - 2;
  return 2 * static_cast<uint32_t>(raw_bits) + (number >> raw_bits);
}

constexpr int RawBitsOf(uint32_t number_class) {
  return static_cast<int>(number_class / 2) - static_cast<int>(number_class >= 2);
}

using ClassCounts = std::array<uint32_t, kClasses>;

// The frequencies of the classes. On the wire it is the number of classes, then one byte for each,
// whose square is in proportion to its frequency.
class Table {
 public:
  // At least one count must be above zero.
  explicit Table(const ClassCounts& counts);

  // Takes the table off the front of `bytes`.
  static Result<Table> Take(ByteView& bytes);

  size_t bytes() const { return 1 + size_; }
  void Write(MutableBytes out) const;

  // At least the bits that numbers with these counts take, raw bits included.
  uint64_t BitsFor(const ClassCounts& counts) const;

  uint32_t start(uint32_t number_class) const { return starts_[number_class]; }
  uint32_t frequency(uint32_t number_class) const {
    return starts_[number_class + 1] - starts_[number_class];
  }

 private:
  Table() = default;
  void Normalize();

  uint8_t size_ = 0;
  std::array<uint8_t, kClasses> roots_{};
  std::array<uint32_t, kClasses + 1> starts_{};
};

// A table, with what the encoder needs for each class.
struct EncodingTable {
  struct Entry {
    // state / frequency, for a state below 2^63. Where the CPU can, it multiplies, which is several
    // times faster (Granlund and Montgomery 1994).
    uint64_t Divide(uint64_t state) const {
#ifdef FEDPRESS_MULTIPLIES_WIDELY
      return static_cast<uint64_t>(Wide{2 * state} * reciprocal >> 64) >> shift;
#else
      return state / frequency;
#endif
    }

    uint64_t reciprocal = 0;
    uint16_t frequency = 0;
    uint16_t start = 0;
    uint8_t shift = 0;
    uint8_t raw_bits = 0;
  };

  explicit EncodingTable(const ClassCounts& counts);

  Table table;
  std::array<Entry, kClasses> entries;
};

// Writes backwards from the end of its memory, so numbers are put in the reverse of the order in
// which they are to be read. The caller provides enough room.
class Encoder {
 public:
  explicit Encoder(MutableBytes memory) : memory_(memory), next_(memory.size()) {}

  // `code` is the number, shifted up by `flag_bits` (0 or 1) and with the flag below it.
  void Add(const EncodingTable& table, uint32_t number_class, uint32_t code, int flag_bits = 0) {
    const EncodingTable::Entry entry = table.entries[number_class];
    const int raw_bits = entry.raw_bits + flag_bits;
    MakeRoom(uint64_t{1} << (63 - raw_bits));
    state_ = state_ << raw_bits | (code & ((1U << raw_bits) - 1));

    MakeRoom(uint64_t{entry.frequency} << (63 - kPrecisionBits));
    state_ += entry.start + entry.Divide(state_) * ((1U << kPrecisionBits) - entry.frequency);
  }

  ByteView Finish() {
    next_ -= kStateBytes;
    Put(state_, memory_, next_);
    return memory_.subspan(next_);
  }

 private:
  void MakeRoom(uint64_t limit) {
    if (state_ < limit) [[likely]]
      return;
    next_ -= sizeof(uint32_t);
    Put(static_cast<uint32_t>(state_), memory_, next_);
    state_ >>= 32;
  }

  MutableBytes memory_;
  size_t next_;
  uint64_t state_ = kStateFloor;
};

// What the decoder needs for each slot of a table, so that a number costs it one load.
struct DecodingTable {
  static constexpr int kFrequencyAt = 19;
  static constexpr int kClassAt = kPrecisionBits;

  explicit DecodingTable(const Table& table);

  // From the top: the frequency, the class, and the slot's place within the class.
  std::array<uint32_t, 1 << kPrecisionBits> slots;
};

// Any bytes give some numbers and no bad read; ended_cleanly() tells if they were an encoder's.
class Decoder {
 public:
  // `stream` has at least kStateBytes.
  explicit Decoder(ByteView stream) : stream_(stream), state_(Load<uint64_t>(stream)) {}

  // The number, shifted up by `flag_bits` and with the flag below it.
  uint32_t Next(const DecodingTable& decoding, int flag_bits = 0) {
    constexpr uint32_t kSlotMask = (1 << kPrecisionBits) - 1;
    const uint32_t slot = decoding.slots[state_ & kSlotMask];
    const uint32_t number_class = slot >> DecodingTable::kClassAt & 63;
    state_ =
        (slot >> DecodingTable::kFrequencyAt) * (state_ >> kPrecisionBits) + (slot & kSlotMask);
    Refill();

    const int own_bits = RawBitsOf(number_class);
    const int raw_bits = own_bits + flag_bits;
    const auto raw = static_cast<uint32_t>(state_ & ((1U << raw_bits) - 1));
    state_ >>= raw_bits;
    Refill();
    return (number_class - 2 * static_cast<uint32_t>(own_bits)) << raw_bits | raw;
  }

  bool ended_cleanly() const { return next_ == stream_.size() && state_ == kStateFloor; }

 private:
  void Refill() {
    if (state_ >= kStateFloor) [[likely]]
      return;
    const bool has_more = next_ + sizeof(uint32_t) <= stream_.size();
    state_ = state_ << 32 | (has_more ? Load<uint32_t>(stream_, next_) : 0);
    next_ += sizeof(uint32_t);
  }

  ByteView stream_;
  size_t next_ = kStateBytes;
  uint64_t state_;
};

}  // namespace fedpress::rans

#endif  // FEDPRESS_COMPRESSION_KERNELS_RANS_H_
