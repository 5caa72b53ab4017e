#include "core/numeric.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <type_traits>

#include "core/errors.h"
#include "core/float16.h"
#include "core/tensor_type.h"

namespace fedpress {
namespace {

// Calls `visit` with a value of the floating dtype's C++ type.
template <typename Visitor>
auto VisitFloating(DType dtype, Visitor visit) {
  if (dtype == DType::kF16) return visit(Float16{});
  if (dtype == DType::kBF16) return visit(BFloat16{});
  if (dtype == DType::kF32) return visit(float{});
  return visit(double{});
}

template <typename T>
constexpr auto Widen(T value) {
  if constexpr (std::is_class_v<T>) {
    return value.ToFloat();
  } else {
    return value;
  }
}

template <typename T>
constexpr auto Largest() {
  if constexpr (std::is_class_v<T>) {
    return T::kMax;
  } else {
    return std::numeric_limits<T>::max();
  }
}

template <typename To, typename From>
To Narrow(From value) {
  if constexpr (Largest<To>() < Largest<From>()) {
    constexpr auto kLimit = static_cast<From>(Largest<To>());
    value = value > kLimit ? kLimit : value;
    value = value < -kLimit ? -kLimit : value;
  }
  if constexpr (std::is_class_v<To>) {
    return To::Nearest(static_cast<float>(value));
  } else {
    return static_cast<To>(value);
  }
}

// target[i] = combine(target[i], source[i]), for f32 or f64.
template <typename Combine>
void CombineInto(DType dtype, MutableBytes target, ByteView source, Combine combine) {
  const auto run = [&]<typename T>(std::span<T> values) {
    // GCC 12 does not vectorize std::ranges::transform.
    for (size_t i = 0; i < values.size(); ++i) values[i] = combine(values[i], As<T>(source)[i]);
  };
  dtype == DType::kF32 ? run(AsMutable<float>(target)) : run(AsMutable<double>(target));
}

template <typename T>
void DifferenceOf(ByteView after, ByteView before, ByteView extra, MutableBytes target) {
  const auto change = [=](size_t at) { return Load<T>(after, at) - Load<T>(before, at); };
  if (extra.empty()) {
    for (size_t at = 0; at < target.size(); at += sizeof(T)) Put(change(at), target, at);
  } else {
    for (size_t at = 0; at < target.size(); at += sizeof(T))
      Put(change(at) + Load<T>(extra, at), target, at);
  }
}

template <typename T>
void KeepMaximumOf(ByteView source, MutableBytes target) {
  for (size_t at = 0; at < target.size(); at += sizeof(T)) {
    Put(std::max(Load<T>(source, at), Load<T>(target, at)), target, at);
  }
}

}  // namespace

double MaxFinite(DType dtype) {
  return VisitFloating(dtype, []<typename T>(T) -> double { return Largest<T>(); });
}

void Convert(DType from, ByteView source, DType to, MutableBytes target) {
  if (from == to) {
    Copy(source, target);
    return;
  }
  VisitFloating(from, [=]<typename From>(From) {
    VisitFloating(to, [=]<typename To>(To) {
      const size_t count = source.size() / sizeof(From);
      for (size_t i = 0; i < count; ++i) {
        Put(Narrow<To>(Widen(Load<From>(source, i * sizeof(From)))), target, i * sizeof(To));
      }
    });
  });
}

Status CheckFinite(DType dtype, ByteView values, DType range) {
  if (!IsFloating(dtype)) return {};
  return VisitFloating(dtype, [=]<typename T>(T) -> Status {
    using Wide = decltype(Widen(T{}));
    const auto limit = static_cast<Wide>(std::min<double>(MaxFinite(range), Largest<T>()));
    const auto at = [=](size_t i) { return Widen(Load<T>(values, i * sizeof(T))); };
    const size_t count = values.size() / sizeof(T);

    unsigned any_outside = 0;  // No early exit, so that the common case is vectorized.
#pragma GCC unroll 8
    for (size_t i = 0; i < count; ++i) any_outside |= std::abs(at(i)) <= limit ? 0 : 1;
    if (any_outside == 0) return {};

    size_t culprit = 0;
    while (std::abs(at(culprit)) <= limit) ++culprit;
    if (std::isnan(at(culprit))) return InvalidArgument("expected finite values, got NaN");
    if (std::isinf(at(culprit))) return InvalidArgument("expected finite values, got infinity");
    return InvalidArgument("the value {} is beyond the range of {}", at(culprit), NameOf(range));
  });
}

void Add(DType dtype, MutableBytes target, ByteView source) {
  CombineInto(dtype, target, source, std::plus());
}

void Subtract(DType dtype, MutableBytes target, ByteView source) {
  CombineInto(dtype, target, source, std::minus());
}

void Difference(DType dtype, ByteView after, ByteView before, ByteView extra, MutableBytes target) {
  (dtype == DType::kF32 ? DifferenceOf<float> : DifferenceOf<double>)(after, before, extra, target);
}

void ClampMagnitude(DType dtype, MutableBytes values, double limit) {
  if (limit >= MaxFinite(dtype)) return;
  CombineInto(dtype, values, values, [limit]<typename T>(T value, T /*same*/) {
    return std::clamp(value, static_cast<T>(-limit), static_cast<T>(limit));
  });
}

void KeepMaximum(DType dtype, ByteView source, MutableBytes target) {
  switch (dtype) {
    case DType::kI8:
      return KeepMaximumOf<int8_t>(source, target);
    case DType::kI16:
      return KeepMaximumOf<int16_t>(source, target);
    case DType::kI32:
      return KeepMaximumOf<int32_t>(source, target);
    case DType::kI64:
      return KeepMaximumOf<int64_t>(source, target);
    case DType::kU16:
      return KeepMaximumOf<uint16_t>(source, target);
    case DType::kU32:
      return KeepMaximumOf<uint32_t>(source, target);
    case DType::kU64:
      return KeepMaximumOf<uint64_t>(source, target);
    default:
      return KeepMaximumOf<uint8_t>(source, target);
  }
}

}  // namespace fedpress
