// Conversions between f32 and the two 16-bit floats, as core/float16.h defines them. The halves may
// have any alignment.

#ifndef FEDPRESS_COMPRESSION_KERNELS_HALVES_H_
#define FEDPRESS_COMPRESSION_KERNELS_HALVES_H_

#include <cstdint>
#include <span>

#include "core/bytes.h"
#include "fedpress/dtype.h"

namespace fedpress::kernels {

enum class Narrowing : uint8_t {
  kF16,
  kBF16,
  kTruncatedBF16,  // The top half of the f32, which is what BigDL's "fp16" keeps.
};

// For finite values.
void Narrow(std::span<const float> values, Narrowing how, MutableBytes halves);

// `dtype` is kF16 or kBF16. A NaN stays one, but may get other bits.
void WidenHalves(DType dtype, ByteView halves, std::span<float> values);

// Whether none of the halves is NaN or infinite.
bool AreFiniteHalves(DType dtype, ByteView halves);

}  // namespace fedpress::kernels

#endif  // FEDPRESS_COMPRESSION_KERNELS_HALVES_H_
