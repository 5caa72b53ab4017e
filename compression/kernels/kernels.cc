#include "compression/kernels/kernels.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <limits>

#include "compression/kernels/prefetch.h"

// Highway compiles this file once for each target.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compression/kernels/kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace fedpress::kernels::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// The NEON of 32-bit Arm has no division and no doubles, and takes subnormal numbers for zeros. It
// is used only where it gives the same bits as every other CPU.
constexpr bool kHasExactFloats = HWY_ARCH_ARM_V7 == 0;

template <typename D>
HWY_INLINE hn::Vec<D> Divide(D d, hn::Vec<D> above, hn::Vec<D> below) {
  if constexpr (kHasExactFloats) {
    return hn::Div(above, below);
  } else {
    for (size_t i = 0; i < hn::Lanes(d); ++i)
      above = hn::InsertLane(above, i, hn::ExtractLane(above, i) / hn::ExtractLane(below, i));
    return above;
  }
}

// Calls body(tag, i) for whole vectors of T while they fit in `count`, then for single lanes.
template <typename T, typename Body>
HWY_INLINE void ForEachVector(size_t count, Body body) {
  const hn::ScalableTag<T> wide;
  size_t i = 0;
  for (; i + hn::Lanes(wide) <= count; i += hn::Lanes(wide)) body(wide, i);
  for (; i < count; ++i) body(hn::CappedTag<T, 1>(), i);
}

// Maps a float's bits to an integer of the same order, with NaNs at the ends, and back again. Float
// comparisons would skip NaN, and break the tie between the zeros differently on each CPU.
template <typename D, typename V>
HWY_INLINE V FlipNegatives(D d, V bits) {
  return hn::Xor(bits, hn::And(hn::ShiftRight<31>(bits), hn::Set(d, 0x7fffffff)));
}

HWY_INLINE int32_t FlipNegatives(int32_t bits) { return bits < 0 ? bits ^ 0x7fffffff : bits; }

Bounds MinMax(const float* values, size_t count) {
  const hn::ScalableTag<float> df;
  const hn::RebindToSigned<decltype(df)> di;
  const auto keys_at = [&](size_t i) HWY_ATTR {
    return FlipNegatives(di, hn::BitCast(di, hn::LoadU(df, values + i)));
  };
  auto lows = hn::Set(di, std::numeric_limits<int32_t>::max());
  auto highs = hn::Set(di, std::numeric_limits<int32_t>::min());
  // Four quarters side by side keep more loads in flight than one pass does, and this waits on
  // memory alone.
  const size_t quarter = count / (4 * hn::Lanes(df)) * hn::Lanes(df);
  for (size_t i = 0; i < quarter; i += hn::Lanes(df)) {
    const auto a = keys_at(i);
    const auto b = keys_at(i + quarter);
    const auto c = keys_at(i + 2 * quarter);
    const auto d = keys_at(i + 3 * quarter);
    lows = hn::Min(lows, hn::Min(hn::Min(a, b), hn::Min(c, d)));
    highs = hn::Max(highs, hn::Max(hn::Max(a, b), hn::Max(c, d)));
  }
  int32_t low = hn::GetLane(hn::MinOfLanes(di, lows));
  int32_t high = hn::GetLane(hn::MaxOfLanes(di, highs));
  for (size_t i = 4 * quarter; i < count; ++i) {
    const int32_t key = FlipNegatives(std::bit_cast<int32_t>(values[i]));
    low = std::min(low, key);
    high = std::max(high, key);
  }
  return {std::bit_cast<float>(FlipNegatives(low)), std::bit_cast<float>(FlipNegatives(high))};
}

void MinMaxOfBlocks(const float* values, size_t count, size_t block, Bounds* bounds) {
  for (size_t first = 0; first < count; first += block) {
    PrefetchNextPage(values + first);
    *bounds++ = MinMax(values + first, std::min(block, count - first));
  }
}

void Widen(const float* HWY_RESTRICT values, size_t count, float* HWY_RESTRICT lows,
           float* HWY_RESTRICT highs) {
  if (!kHasExactFloats) {
    for (size_t i = 0; i < count; ++i) {
      lows[i] = std::min(lows[i], values[i] + 0.0F);
      highs[i] = std::max(highs[i], values[i] + 0.0F);
    }
    return;
  }
  ForEachVector<float>(count, [=](auto d, size_t i) HWY_ATTR {
    const auto value = hn::Add(hn::LoadU(d, values + i), hn::Zero(d));  // This turns -0 into +0.
    hn::StoreU(hn::Min(hn::LoadU(d, lows + i), value), d, lows + i);
    hn::StoreU(hn::Max(hn::LoadU(d, highs + i), value), d, highs + i);
  });
}

template <typename D>
HWY_INLINE void StoreQuantized(D d, const float* values, hn::Vec<D> low, hn::Vec<D> step,
                               float offset, uint8_t* codes) {
  const hn::RebindToUnsigned<D> du;
  const hn::Rebind<uint8_t, D> d8;
  PrefetchNextPage(values);
  const auto level =
      hn::Sub(Divide(d, hn::Sub(hn::LoadU(d, values), low), step), hn::Set(d, offset));
  // A tie's last bit is zero, so setting that bit moves ties away from zero and nothing else
  // across one. Adding 1.5 * 2^23 then rounds to an integer, whose low byte is the code.
  const auto untied = hn::Or(level, hn::BitCast(d, hn::Set(du, 1)));
  const auto rounded = hn::BitCast(du, hn::Add(untied, hn::Set(d, 0x1.8p23F)));
  hn::StoreU(hn::TruncateTo(d8, rounded), d8, codes);
}

void Quantize(const float* HWY_RESTRICT values, size_t count, QuantGrid grid,
              uint8_t* HWY_RESTRICT codes) {
  ForEachVector<float>(count, [=](auto d, size_t i) HWY_ATTR {
    StoreQuantized(d, values + i, hn::Set(d, grid.low), hn::Set(d, grid.step), grid.offset,
                   codes + i);
  });
}

void QuantizeEach(const float* HWY_RESTRICT values, size_t count, const float* lows,
                  const float* steps, float offset, uint8_t* HWY_RESTRICT codes) {
  ForEachVector<float>(count, [=](auto d, size_t i) HWY_ATTR {
    StoreQuantized(d, values + i, hn::LoadU(d, lows + i), hn::LoadU(d, steps + i), offset,
                   codes + i);
  });
}

template <typename D>
HWY_INLINE hn::Vec<D> LoadDequantized(D d, const int8_t* codes, hn::Vec<D> low, hn::Vec<D> step,
                                      float offset) {
  const hn::RebindToSigned<D> di;
  const auto level = hn::PromoteTo(di, hn::LoadU(hn::Rebind<int8_t, D>(), codes));
  const auto value =
      hn::Add(hn::Mul(hn::Add(hn::ConvertTo(d, level), hn::Set(d, offset)), step), low);
  if constexpr (!kHasExactFloats) {
    // A step is far from subnormal, so a subnormal bound shows only in the lowest level. That is
    // the bound itself, unless it is -0. Comparing floats would flush it again.
    const auto bound = hn::BitCast(di, low);
    const auto is_bound = hn::And(hn::Eq(level, hn::Set(di, -static_cast<int32_t>(offset))),
                                  hn::Ne(bound, hn::SignBit(di)));
    return hn::BitCast(d, hn::IfThenElse(is_bound, bound, hn::BitCast(di, value)));
  }
  return value;
}

template <typename D>
HWY_INLINE hn::Vec<D> LoadDequantized(D d, const int8_t* codes, QuantGrid grid) {
  return LoadDequantized(d, codes, hn::Set(d, grid.low), hn::Set(d, grid.step), grid.offset);
}

void Dequantize(const int8_t* HWY_RESTRICT codes, size_t count, QuantGrid grid,
                float* HWY_RESTRICT values) {
  ForEachVector<float>(count, [=](auto d, size_t i) HWY_ATTR {
    hn::StoreU(LoadDequantized(d, codes + i, grid), d, values + i);
  });
}

void DequantizeEach(const int8_t* HWY_RESTRICT codes, size_t count, const float* lows,
                    const float* steps, float offset, float* HWY_RESTRICT values) {
  ForEachVector<float>(count, [=](auto d, size_t i) HWY_ATTR {
    const auto value =
        LoadDequantized(d, codes + i, hn::LoadU(d, lows + i), hn::LoadU(d, steps + i), offset);
    hn::StoreU(value, d, values + i);
  });
}

#if HWY_HAVE_FLOAT64
template <typename D, typename Floats>
HWY_INLINE void AddInto(D d, Floats values, double weight, double* sum) {
  const auto term = hn::Mul(hn::Set(d, weight), hn::PromoteTo(d, values));
  hn::StoreU(hn::Add(hn::LoadU(d, sum), term), d, sum);
}

void AddDequantized(const int8_t* HWY_RESTRICT codes, size_t count, QuantGrid grid, double weight,
                    double* HWY_RESTRICT sum) {
  ForEachVector<double>(count, [=](auto d, size_t i) HWY_ATTR {
    AddInto(d, LoadDequantized(hn::Rebind<float, decltype(d)>(), codes + i, grid), weight, sum + i);
  });
}

void AddScaled(const uint8_t* HWY_RESTRICT values, size_t count, double weight,
               double* HWY_RESTRICT sum) {
  ForEachVector<double>(count, [=](auto d, size_t i) HWY_ATTR {
    const hn::Rebind<float, decltype(d)> df;
    // Highway's loads need each float aligned. The compiler makes one load of this copy.
    std::array<float, hn::MaxLanes(df)> aligned;
    std::memcpy(aligned.data(), values + i * sizeof(float), hn::Lanes(df) * sizeof(float));
    AddInto(d, hn::LoadU(df, aligned.data()), weight, sum + i);
  });
}
#else
void AddDequantized(const int8_t* codes, size_t count, QuantGrid grid, double weight, double* sum) {
  for (size_t i = 0; i < count; ++i)
    sum[i] += weight * ((static_cast<float>(codes[i]) + grid.offset) * grid.step + grid.low);
}

void AddScaled(const uint8_t* values, size_t count, double weight, double* sum) {
  const ByteView bytes = std::as_bytes(std::span(values, count * sizeof(float)));
  for (size_t i = 0; i < count; ++i) sum[i] += weight * Load<float>(bytes, i * sizeof(float));
}
#endif

void MarkAtLeast(const float* values, size_t count, float centre, const float* thresholds,
                 size_t threshold_count, uint64_t* marks) {
  const hn::CappedTag<float, 8> d;  // So that a mask is one byte.
  size_t turn = 0;
  for (size_t first = 0; first < count; first += 64) {
    const float threshold = thresholds[turn];
    turn = turn + 1 == threshold_count ? 0 : turn + 1;
    uint64_t word = 0;
    if (kHasExactFloats && first + 64 <= count) {
      for (size_t i = 0; i < 64; i += hn::Lanes(d)) {
        PrefetchNextPage(values + first + i);
        const auto distance =
            hn::Abs(hn::Sub(hn::LoadU(d, values + first + i), hn::Set(d, centre)));
        std::array<uint8_t, 8> bits{};
        hn::StoreMaskBits(d, hn::Ge(distance, hn::Set(d, threshold)), bits.data());
        word |= uint64_t{bits[0]} << i;
      }
    } else {
      for (size_t i = 0; i < 64 && first + i < count; ++i) {
        word |= uint64_t{std::abs(values[first + i] - centre) >= threshold} << i;
      }
    }
    marks[first / 64] = word;
  }
}

}  // namespace fedpress::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fedpress::kernels {

HWY_EXPORT(MinMax);
HWY_EXPORT(MinMaxOfBlocks);
HWY_EXPORT(Widen);
HWY_EXPORT(Quantize);
HWY_EXPORT(QuantizeEach);
HWY_EXPORT(Dequantize);
HWY_EXPORT(DequantizeEach);
HWY_EXPORT(AddDequantized);
HWY_EXPORT(AddScaled);
HWY_EXPORT(MarkAtLeast);

Bounds MinMax(std::span<const float> values) {
  return HWY_DYNAMIC_DISPATCH(MinMax)(values.data(), values.size());
}

void MinMaxOfBlocks(std::span<const float> values, size_t block, std::span<Bounds> bounds) {
  HWY_DYNAMIC_DISPATCH(MinMaxOfBlocks)(values.data(), values.size(), block, bounds.data());
}

void Widen(std::span<const float> values, std::span<float> lows, std::span<float> highs) {
  HWY_DYNAMIC_DISPATCH(Widen)(values.data(), values.size(), lows.data(), highs.data());
}

void Quantize(std::span<const float> values, QuantGrid grid, std::span<int8_t> codes) {
  HWY_DYNAMIC_DISPATCH(Quantize)(values.data(), values.size(), grid,
                                 reinterpret_cast<uint8_t*>(codes.data()));
}

void Quantize(std::span<const float> values, const QuantGrids& grids, std::span<int8_t> codes) {
  HWY_DYNAMIC_DISPATCH(QuantizeEach)(values.data(), values.size(), grids.lows.data(),
                                     grids.steps.data(), grids.offset,
                                     reinterpret_cast<uint8_t*>(codes.data()));
}

void Dequantize(std::span<const int8_t> codes, QuantGrid grid, std::span<float> values) {
  HWY_DYNAMIC_DISPATCH(Dequantize)(codes.data(), codes.size(), grid, values.data());
}

void Dequantize(std::span<const int8_t> codes, const QuantGrids& grids, std::span<float> values) {
  HWY_DYNAMIC_DISPATCH(DequantizeEach)(codes.data(), codes.size(), grids.lows.data(),
                                       grids.steps.data(), grids.offset, values.data());
}

void AddDequantized(std::span<const int8_t> codes, QuantGrid grid, double weight,
                    std::span<double> sum) {
  HWY_DYNAMIC_DISPATCH(AddDequantized)(codes.data(), codes.size(), grid, weight, sum.data());
}

void AddScaled(ByteView values, double weight, std::span<double> sum) {
  HWY_DYNAMIC_DISPATCH(AddScaled)(As<uint8_t>(values).data(), sum.size(), weight, sum.data());
}

void MarkAtLeast(std::span<const float> values, float centre, std::span<const float> thresholds,
                 std::span<uint64_t> marks) {
  HWY_DYNAMIC_DISPATCH(MarkAtLeast)(values.data(), values.size(), centre, thresholds.data(),
                                    thresholds.size(), marks.data());
}

}  // namespace fedpress::kernels
#endif  // HWY_ONCE
