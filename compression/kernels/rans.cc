#include "compression/kernels/rans.h"

#include <cmath>
#include <numeric>

#include "core/errors.h"

namespace fedpress::rans {
namespace {

constexpr uint32_t kTotal = 1 << kPrecisionBits;
constexpr int kFractionBits = 16;

// log2(value), rounded down to kFractionBits binary places. Squaring doubles a logarithm, and so
// shows its next place.
uint64_t Log2(uint32_t value) {
  uint64_t log = std::bit_width(value) - 1;
  uint64_t mantissa = uint64_t{value} << (30 - log);
  for (int place = 0; place < kFractionBits; ++place) {
    mantissa = mantissa * mantissa >> 30;
    const uint64_t carry = mantissa >> 31;
    log = log << 1 | carry;
    mantissa >>= carry;
  }
  return log;
}

}  // namespace

Table::Table(const ClassCounts& counts) {
  const double largest = std::ranges::max(counts);
  for (size_t i = 0; i < kClasses; ++i) {
    if (counts[i] == 0) continue;
    // A square root is correctly rounded on every CPU.
    roots_[i] =
        static_cast<uint8_t>(std::max(1.0, std::round(255 * std::sqrt(counts[i] / largest))));
    size_ = static_cast<uint8_t>(i + 1);
  }
  Normalize();
}

Result<Table> Table::Take(ByteView& bytes) {
  Table table;
  table.size_ = bytes.empty() ? 0 : Load<uint8_t>(bytes);
  if (table.size_ == 0 || table.size_ > kClasses || table.bytes() > bytes.size() ||
      bytes[table.size_] == std::byte{0}) {
    return DataLoss("a table of frequencies is damaged");
  }
  std::memcpy(table.roots_.data(), &bytes[1], table.size_);
  table.Normalize();
  bytes = bytes.subspan(table.bytes());
  return table;
}

void Table::Write(MutableBytes out) const {
  Put(size_, out);
  std::memcpy(&out[1], roots_.data(), size_);
}

// Each class that occurs gets one slot and its share of the rest. The first of the most frequent
// gets what rounding leaves.
void Table::Normalize() {
  uint32_t weight = 0;
  uint32_t shared = kTotal;
  for (const uint32_t root : roots_) {
    weight += root * root;
    shared -= root > 0 ? 1 : 0;
  }
  for (size_t i = 0; i < kClasses; ++i) {
    const uint32_t root = roots_[i];
    starts_[i + 1] = starts_[i] + (root > 0 ? 1 + root * root * shared / weight : 0);
  }
  const uint32_t left_over = kTotal - starts_.back();
  const auto favourite = static_cast<size_t>(std::ranges::max_element(roots_) - roots_.begin());
  for (size_t i = favourite + 1; i < starts_.size(); ++i) starts_[i] += left_over;
}

uint64_t Table::BitsFor(const ClassCounts& counts) const {
  uint64_t total = 0;
  for (uint32_t i = 0; i < size_; ++i) {
    if (counts[i] == 0) continue;
    const uint64_t whole_bits = static_cast<uint64_t>(kPrecisionBits) + RawBitsOf(i);
    total += counts[i] * ((whole_bits << kFractionBits) - Log2(frequency(i)));
  }
  return (total >> kFractionBits) + 2;  // With the little that rANS itself loses.
}

EncodingTable::EncodingTable(const ClassCounts& counts) : table(counts) {
  for (uint32_t i = 0; i < kClasses; ++i) {
    const uint32_t frequency = table.frequency(i);
    if (frequency == 0) continue;
    [[maybe_unused]] Entry& entry =
        entries[i] = {.frequency = static_cast<uint16_t>(frequency),
                      .start = static_cast<uint16_t>(table.start(i)),
                      .shift = static_cast<uint8_t>(std::bit_width(frequency - 1)),
                      .raw_bits = static_cast<uint8_t>(RawBitsOf(i))};
#ifdef FEDPRESS_MULTIPLIES_WIDELY
    entry.reciprocal =
        static_cast<uint64_t>(((Wide{1} << (63 + entry.shift)) + frequency - 1) / frequency);
#endif
  }
}

DecodingTable::DecodingTable(const Table& table) {
  for (uint32_t i = 0; i < kClasses; ++i) {
    const uint32_t frequency = table.frequency(i);
    const auto own = std::span(slots).subspan(table.start(i), frequency);
    std::iota(own.begin(), own.end(), frequency << kFrequencyAt | i << kClassAt);
  }
}

}  // namespace fedpress::rans
