#include "compression/kernels/nonzeros.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "compression/kernels/kernels.h"

// Highway compiles this file once for each target, and the compiler vectorizes the plain loops.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compression/kernels/nonzeros.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace fedpress::kernels::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// Eight at a time, whether or not the word has so many, which spares most mispredicted branches.
HWY_INLINE uint32_t ListEnds(const uint64_t* marks, size_t words, uint32_t* HWY_RESTRICT ends) {
  constexpr uint64_t kTopBit = uint64_t{1} << 63;  // With it, the count needs no test for zero.
  uint32_t count = 0;
  for (size_t at = 0; at < words; ++at) {
    uint64_t word = marks[at];
    uint32_t* next = ends + count;
    count += static_cast<uint32_t>(std::popcount(word));
    do {
      for (int i = 0; i < 8; ++i, word &= word - 1)
        *next++ = static_cast<uint32_t>(64 * at + 1) + std::countr_zero(word | kTopBit);
    } while (word != 0);
  }
  return count;
}

// rans::ClassOf, which from 2 on is a float's exponent and the first bit after it.
HWY_INLINE uint8_t ClassOf(int32_t number) {
  const int32_t by_exponent = (std::bit_cast<int32_t>(static_cast<float>(number)) >> 22) - 254;
  return static_cast<uint8_t>(std::max(by_exponent, std::min(number, 1)));
}

// A pass for each class, until all are counted, is faster than one that increments.
HWY_INLINE void CountClasses(uint8_t* classes, uint32_t count, rans::ClassCounts& counts) {
  const hn::CappedTag<uint8_t, 64> d;
  std::fill_n(classes + count, 64, rans::kClasses);
  counts = {};
  for (uint32_t wanted = 0, left = count; left > 0 && wanted < rans::kClasses; ++wanted) {
    size_t found = 0;
    for (size_t i = 0; i < count; i += hn::Lanes(d)) {
      found += hn::CountTrue(
          d, hn::Eq(hn::LoadU(d, classes + i), hn::Set(d, static_cast<uint8_t>(wanted))));
    }
    left -= counts[wanted] = static_cast<uint32_t>(found);
  }
}

void FindNonzeros(const float* HWY_RESTRICT chunk, const uint64_t* marks, size_t words,
                  LevelRule rule, Nonzeros* HWY_RESTRICT found) {
  found->ends[0] = 0;
  const size_t count = found->count = ListEnds(marks, words, &found->ends[1]);
  for (size_t i = 0; i < count; ++i)
    found->offsets[i] = chunk[found->ends[i + 1] - 1] - rule.centre;
  for (size_t i = 0; i < count; ++i) {
    const float level = std::abs(found->offsets[i]) * rule.per_step + rule.rounding;
    const int32_t above_first = std::max(static_cast<int32_t>(level), 1) - 1;
    found->levels[i] = static_cast<uint32_t>(above_first);
    found->level_classes[i] = ClassOf(above_first);
    found->gap_classes[i] = ClassOf(static_cast<int32_t>(found->gap(i)));
  }
  CountClasses(found->gap_classes.data(), found->count, found->gap_counts);
  CountClasses(found->level_classes.data(), found->count, found->level_counts);
}

}  // namespace fedpress::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fedpress::kernels {

HWY_EXPORT(FindNonzeros);

void Nonzeros::Find(std::span<const float> chunk, const LevelRule& rule) {
  std::array<uint64_t, kChunkElements / 64> marks;
  MarkAtLeast(chunk, rule.centre, rule.thresholds, marks);
  HWY_DYNAMIC_DISPATCH(FindNonzeros)(chunk.data(), marks.data(), (chunk.size() + 63) / 64, rule,
                                     this);
}

}  // namespace fedpress::kernels
#endif  // HWY_ONCE
