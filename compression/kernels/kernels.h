// The inner loops, in SIMD chosen for the CPU at run time. Every operation is rounded on its own
// (nothing is fused), so all targets give the bits of the scalar formulas stated here. Spans that
// are used together must have the same length.

#ifndef FEDPRESS_COMPRESSION_KERNELS_KERNELS_H_
#define FEDPRESS_COMPRESSION_KERNELS_KERNELS_H_

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>

#include "core/bytes.h"

namespace fedpress::kernels {

struct Bounds {
  float low;
  float high;
};

// Evenly spaced levels, numbered from -offset to offset - 1.
struct QuantGrid {
  static float OffsetAt(int bits) { return static_cast<float>(1 << (bits - 1)); }

  static QuantGrid Spanning(Bounds bounds, int bits) {
    const float offset = OffsetAt(bits);
    return {bounds.low, (bounds.high - bounds.low) / (2 * offset - 1) + 1e-10F, offset};
  }

  float Top() const { return (2 * offset - 1) * step + low; }

  // Whether the bounds were in order and every level is finite.
  bool IsUsable() const { return step >= 1e-10F && std::isfinite(Top()); }

  // Half a step, and the rounding of the arithmetic.
  double ErrorBound() const {
    return 0.5001 * step + 0x1p-22 * std::max(std::abs(low), std::abs(Top()));
  }

  float low;
  float step;
  float offset;
};

// A grid for each value of a span.
struct QuantGrids {
  std::span<const float> lows;
  std::span<const float> steps;
  float offset;
};

// Of one value or more. -0 counts as below +0. Any NaN comes out as one of the bounds.
Bounds MinMax(std::span<const float> values);

// The same for each `block` values, of which the last may be fewer. `bounds` has one for each.
void MinMaxOfBlocks(std::span<const float> values, size_t block, std::span<Bounds> bounds);

// low = min(low, value) and high = max(high, value), for finite values. -0 counts as +0.
void Widen(std::span<const float> values, std::span<float> lows, std::span<float> highs);

// code = round((value - low) / step - offset), with ties away from zero, for values in the grid.
void Quantize(std::span<const float> values, QuantGrid grid, std::span<int8_t> codes);
void Quantize(std::span<const float> values, const QuantGrids& grids, std::span<int8_t> codes);

// value = (code + offset) * step + low
void Dequantize(std::span<const int8_t> codes, QuantGrid grid, std::span<float> values);
void Dequantize(std::span<const int8_t> codes, const QuantGrids& grids, std::span<float> values);

// sum += weight * value, with the value of Dequantize.
void AddDequantized(std::span<const int8_t> codes, QuantGrid grid, double weight,
                    std::span<double> sum);

// sum += weight * value, for f32 values at any alignment.
void AddScaled(ByteView values, double weight, std::span<double> sum);

// Sets bit i % 64 of marks[i / 64] exactly if |values[i] - centre| >= its threshold. Each 64 values
// take the next of `thresholds`, in rotation. `marks` has a word for each 64 values or part of
// them.
void MarkAtLeast(std::span<const float> values, float centre, std::span<const float> thresholds,
                 std::span<uint64_t> marks);

}  // namespace fedpress::kernels

#endif  // FEDPRESS_COMPRESSION_KERNELS_KERNELS_H_
