// Min-max quantization as plain loops, straight from the formulas: what the SIMD kernels are
// tested and timed against.

#ifndef FEDPRESS_TESTS_SUPPORT_SCALAR_QUANT_H_
#define FEDPRESS_TESTS_SUPPORT_SCALAR_QUANT_H_

#include <cmath>
#include <cstdint>
#include <span>

#include "compression/kernels/kernels.h"

namespace fedpress::scalar {

inline kernels::Bounds MinMax(std::span<const float> values) {
  kernels::Bounds bounds{values[0], values[0]};
  for (const float value : values) {
    if (value < bounds.low) bounds.low = value;
    if (value > bounds.high) bounds.high = value;
  }
  return bounds;
}

inline void Quantize(std::span<const float> values, kernels::QuantGrid grid,
                     std::span<int8_t> codes) {
  for (size_t i = 0; i < values.size(); ++i) {
    codes[i] = static_cast<int8_t>(std::round((values[i] - grid.low) / grid.step - grid.offset));
  }
}

inline float Dequantize(int8_t code, kernels::QuantGrid grid) {
  return (static_cast<float>(code) + grid.offset) * grid.step + grid.low;
}

}  // namespace fedpress::scalar

#endif  // FEDPRESS_TESTS_SUPPORT_SCALAR_QUANT_H_
