#include "compression/kernels/halves.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/float16.h"

// Highway compiles this file once for each target, and the compiler vectorizes the plain loops.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compression/kernels/halves.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

// From AVX2 on, x86 converts binary16 exactly as Float16 does. Highway's other targets may not.
#undef FEDPRESS_CONVERTS_F16
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
#define FEDPRESS_CONVERTS_F16
#endif

HWY_BEFORE_NAMESPACE();
namespace fedpress::kernels::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

template <typename Convert>
HWY_INLINE void NarrowEach(const float* HWY_RESTRICT values, size_t first, size_t count,
                           std::byte* HWY_RESTRICT halves, Convert convert) {
  for (size_t i = first; i < count; ++i) {
    const uint16_t half = convert(values[i]);
    std::memcpy(halves + 2 * i, &half, 2);
  }
}

template <typename Half>
HWY_INLINE void WidenEach(const std::byte* HWY_RESTRICT halves, size_t first, size_t count,
                          float* HWY_RESTRICT values) {
  for (size_t i = first; i < count; ++i) {
    uint16_t half = 0;
    std::memcpy(&half, halves + 2 * i, 2);
    values[i] = Half{half}.ToFloat();
  }
}

void Narrow(const float* values, size_t count, Narrowing how, std::byte* halves) {
  if (how == Narrowing::kBF16)
    return NarrowEach(values, 0, count, halves, [](float v) { return BFloat16::Nearest(v).bits; });
  if (how == Narrowing::kTruncatedBF16) {
    return NarrowEach(values, 0, count, halves, [](float value) {
      return static_cast<uint16_t>(std::bit_cast<uint32_t>(value) >> 16);
    });
  }
  size_t done = 0;  // NOLINT(misc-const-correctness): only some targets change it.
#ifdef FEDPRESS_CONVERTS_F16
  const hn::ScalableTag<float> wide;
  const hn::Rebind<hwy::float16_t, decltype(wide)> narrow;
  const hn::Repartition<uint8_t, decltype(narrow)> bytes;
  for (; done + hn::Lanes(wide) <= count; done += hn::Lanes(wide)) {
    hn::StoreU(hn::BitCast(bytes, hn::DemoteTo(narrow, hn::LoadU(wide, values + done))), bytes,
               reinterpret_cast<uint8_t*>(halves) + 2 * done);
  }
#endif
  NarrowEach(values, done, count, halves, [](float v) { return Float16::Nearest(v).bits; });
}

void WidenHalves(DType dtype, const std::byte* halves, size_t count, float* values) {
  if (dtype == DType::kBF16) return WidenEach<BFloat16>(halves, 0, count, values);
  size_t done = 0;  // NOLINT(misc-const-correctness): only some targets change it.
#ifdef FEDPRESS_CONVERTS_F16
  const hn::ScalableTag<float> wide;
  const hn::Rebind<hwy::float16_t, decltype(wide)> narrow;
  const hn::Repartition<uint8_t, decltype(narrow)> bytes;
  for (; done + hn::Lanes(wide) <= count; done += hn::Lanes(wide)) {
    const auto loaded = hn::LoadU(bytes, reinterpret_cast<const uint8_t*>(halves) + 2 * done);
    hn::StoreU(hn::PromoteTo(wide, hn::BitCast(narrow, loaded)), wide, values + done);
  }
#endif
  WidenEach<Float16>(halves, done, count, values);
}

bool HasNoFullExponent(const std::byte* halves, size_t count, uint16_t exponent) {
  uint16_t largest = 0;
  for (size_t i = 0; i < count; ++i) {
    uint16_t half = 0;
    std::memcpy(&half, halves + 2 * i, 2);
    largest = std::max<uint16_t>(largest, half & exponent);
  }
  return largest != exponent;
}

}  // namespace fedpress::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fedpress::kernels {

HWY_EXPORT(Narrow);
HWY_EXPORT(WidenHalves);
HWY_EXPORT(HasNoFullExponent);

void Narrow(std::span<const float> values, Narrowing how, MutableBytes halves) {
  HWY_DYNAMIC_DISPATCH(Narrow)(values.data(), values.size(), how, halves.data());
}

void WidenHalves(DType dtype, ByteView halves, std::span<float> values) {
  HWY_DYNAMIC_DISPATCH(WidenHalves)(dtype, halves.data(), halves.size() / 2, values.data());
}

bool AreFiniteHalves(DType dtype, ByteView halves) {
  return HWY_DYNAMIC_DISPATCH(HasNoFullExponent)(halves.data(), halves.size() / 2,
                                                 dtype == DType::kF16 ? 0x7c00 : 0x7f80);
}

}  // namespace fedpress::kernels
#endif  // HWY_ONCE
