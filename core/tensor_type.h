// What the library itself needs of tensor types, beyond the public header.

#ifndef FEDPRESS_CORE_TENSOR_TYPE_H_
#define FEDPRESS_CORE_TENSOR_TYPE_H_

#include <span>
#include <string>
#include <string_view>

#include "core/bytes.h"
#include "fedpress/tensor.h"

namespace fedpress {

inline constexpr size_t kMaxRank = 32;
inline constexpr uint64_t kMaxElements = uint64_t{1} << 48;

// A tensor in someone else's memory, possibly unaligned.
struct TensorView {
  TensorType type;
  ByteView bytes;
};

// The safetensors name, such as "BF16".
std::string_view NameOf(DType dtype);

// The job file's name, such as "frozen".
std::string_view NameOf(Role role);
Result<Role> ParseRole(std::string_view name);

std::string ShapeText(std::span<const int64_t> shape);  // "[200, 784]"
Result<uint64_t> CountElements(std::span<const int64_t> shape);

// The same shape in another dtype. Asking for the type's own dtype is allowed even if it is opaque.
TensorType WithDType(const TensorType& type, DType dtype);

}  // namespace fedpress

#endif  // FEDPRESS_CORE_TENSOR_TYPE_H_
