#include "core/tensor_type.h"

#include <algorithm>
#include <array>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/errors.h"
#include "core/text.h"

namespace fedpress {
namespace {

constexpr size_t kMaxDTypeNameBytes = 32;

// Both are indexed by their enum.
constexpr std::array<std::string_view, 14> kDTypeNames = {"opaque", "BOOL", "U8",  "I8",  "U16",
                                                          "I16",    "U32",  "I32", "U64", "I64",
                                                          "F16",    "BF16", "F32", "F64"};
constexpr std::array<std::string_view, 6> kRoleNames = {"trainable", "buffer", "frozen",
                                                        "local",     "sum",    "payload"};

}  // namespace

std::string_view NameOf(DType dtype) { return kDTypeNames.at(static_cast<size_t>(dtype)); }

std::string_view NameOf(Role role) { return kRoleNames.at(static_cast<size_t>(role)); }

Result<Role> ParseRole(std::string_view name) {
  const auto found = std::ranges::find(kRoleNames, Lowercase(Trimmed(name)));
  if (found != kRoleNames.end()) return static_cast<Role>(found - kRoleNames.begin());
  const std::vector<std::string> names(kRoleNames.begin(), kRoleNames.end());
  return InvalidArgument("unknown role {}{}", Quoted(name), Suggestion(name, names));
}

std::string ShapeText(std::span<const int64_t> shape) {
  return fmt::format("[{}]", fmt::join(shape, ", "));
}

Result<uint64_t> CountElements(std::span<const int64_t> shape) {
  if (shape.size() > kMaxRank) {
    return InvalidArgument("a shape may have {} axes, got {}", kMaxRank, shape.size());
  }
  // Zero sizes are left out of the product, so that no partial product can overflow either.
  uint64_t product = 1;
  for (const int64_t size : shape) {
    if (size < 0) return InvalidArgument("the shape {} has a negative size", ShapeText(shape));
    const auto factor = std::max<uint64_t>(static_cast<uint64_t>(size), 1);
    if (factor > kMaxElements / product) {
      return InvalidArgument("the shape {} has more than 2^48 elements", ShapeText(shape));
    }
    product *= factor;
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : product;
}

TensorType WithDType(const TensorType& type, DType dtype) {
  return dtype == type.dtype() ? type : *TensorType::Of(dtype, type.shape());
}

Result<TensorType> TensorType::Of(DType dtype, Shape shape) {
  if (dtype == DType::kOpaque || dtype > DType::kF64) {
    return InvalidArgument("dtype {} has no known size; use TensorType::Named",
                           static_cast<int>(dtype));
  }
  TensorType type;
  ASSIGN_OR_RETURN(type.elements_, CountElements(shape));
  type.dtype_ = dtype;
  type.dtype_name_ = NameOf(dtype);
  type.shape_ = std::move(shape);
  type.bytes_ = type.elements_ * SizeOf(dtype);
  return type;
}

Result<TensorType> TensorType::Named(std::string_view dtype_name, Shape shape, uint64_t bytes) {
  const auto known = std::find(kDTypeNames.begin() + 1, kDTypeNames.end(), dtype_name);
  if (known != kDTypeNames.end()) {
    ASSIGN_OR_RETURN(TensorType type,
                     Of(static_cast<DType>(known - kDTypeNames.begin()), std::move(shape)));
    if (type.bytes() != bytes) {
      return InvalidArgument("{} takes {} bytes, got {}", type.ToString(), type.bytes(), bytes);
    }
    return type;
  }
  RETURN_IF_ERROR(CheckPlainName("dtype name", dtype_name, kMaxDTypeNameBytes));
  TensorType type;
  ASSIGN_OR_RETURN(type.elements_, CountElements(shape));
  type.dtype_name_ = dtype_name;
  type.shape_ = std::move(shape);
  type.bytes_ = bytes;
  // Whatever the dtype, its elements have a whole number of bits.
  const bool fits = type.elements_ == 0
                        ? bytes == 0
                        : bytes > 0 && bytes <= kMaxElements && bytes * 8 % type.elements_ == 0;
  if (!fits) return InvalidArgument("{} cannot take {} bytes", type.ToString(), bytes);
  return type;
}

std::string TensorType::ToString() const { return dtype_name_ + ShapeText(shape_); }

}  // namespace fedpress
