// Arithmetic on arrays whose dtype is known only at run time. The bytes may have any alignment.

#ifndef FEDPRESS_CORE_NUMERIC_H_
#define FEDPRESS_CORE_NUMERIC_H_

#include "core/bytes.h"
#include "fedpress/dtype.h"
#include "fedpress/status.h"

namespace fedpress {

// The precision in which a floating tensor is trained: 16 bits would lose small steps.
constexpr DType MasterDType(DType dtype) {
  return dtype == DType::kF16 || dtype == DType::kBF16 ? DType::kF32 : dtype;
}

// The largest finite value of a floating dtype.
double MaxFinite(DType dtype);

// Copies between equal dtypes, or converts between floating ones, to nearest. A value beyond the
// range of `to` becomes its largest finite one; use CheckFinite first where that is an error.
void Convert(DType from, ByteView source, DType to, MutableBytes target);

// Fails, naming the value, if a floating array holds NaN, infinity or a magnitude that `range`
// cannot hold. Other dtypes always pass.
Status CheckFinite(DType dtype, ByteView values, DType range);
inline Status CheckFinite(DType dtype, ByteView values) {
  return CheckFinite(dtype, values, dtype);
}

// target[i] += source[i] and target[i] -= source[i], for aligned f32 or f64.
void Add(DType dtype, MutableBytes target, ByteView source);
void Subtract(DType dtype, MutableBytes target, ByteView source);

// target[i] = after[i] - before[i] + extra[i] in one pass, for f32 or f64. `extra` may be empty,
// and `after` may be `target`.
void Difference(DType dtype, ByteView after, ByteView before, ByteView extra, MutableBytes target);

// Clamps aligned f32 or f64 values to plus or minus `limit`.
void ClampMagnitude(DType dtype, MutableBytes values, double limit);

// target[i] = max(target[i], source[i]), for integers and booleans, in their own type.
void KeepMaximum(DType dtype, ByteView source, MutableBytes target);

}  // namespace fedpress

#endif  // FEDPRESS_CORE_NUMERIC_H_
