// The element types of tensors.

#ifndef FEDPRESS_DTYPE_H_
#define FEDPRESS_DTYPE_H_

#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace fedpress {

// The numbers are permanent.
enum class DType : uint8_t {
  kOpaque = 0,  // A type that fedpress carries but does not compute with, such as fp8.
  kBool = 1,
  kU8 = 2,
  kI8 = 3,
  kU16 = 4,
  kI16 = 5,
  kU32 = 6,
  kI32 = 7,
  kU64 = 8,
  kI64 = 9,
  kF16 = 10,
  kBF16 = 11,
  kF32 = 12,
  kF64 = 13,
};

// Bytes per element. Opaque data counts as single bytes.
constexpr size_t SizeOf(DType dtype) {
  using enum DType;
  if (dtype == kU64 || dtype == kI64 || dtype == kF64) return 8;
  if (dtype == kU32 || dtype == kI32 || dtype == kF32) return 4;
  if (dtype == kU16 || dtype == kI16 || dtype == kF16 || dtype == kBF16) return 2;
  return 1;
}

constexpr bool IsFloating(DType dtype) {
  using enum DType;
  return dtype == kF16 || dtype == kBF16 || dtype == kF32 || dtype == kF64;
}

// The dtype of a C++ number type.
template <typename T>
  requires(std::is_arithmetic_v<T> && sizeof(T) <= 8)
constexpr DType DTypeOf() {
  using enum DType;
  if (std::is_same_v<T, bool>) return kBool;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? kF32 : kF64;
  if (sizeof(T) == 1) return std::is_signed_v<T> ? kI8 : kU8;
  if (sizeof(T) == 2) return std::is_signed_v<T> ? kI16 : kU16;
  if (sizeof(T) == 4) return std::is_signed_v<T> ? kI32 : kU32;
  return std::is_signed_v<T> ? kI64 : kU64;
}

}  // namespace fedpress

#endif  // FEDPRESS_DTYPE_H_
