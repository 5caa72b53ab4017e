#include "compression/kernels/halves.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "compression/kernels/prefetch.h"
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

template <typename Half>
HWY_INLINE void WidenEach(const std::byte* HWY_RESTRICT halves, size_t first, size_t count,
                          float* HWY_RESTRICT values) {
  for (size_t i = first; i < count; ++i) {
    uint16_t half = 0;
    std::memcpy(&half, halves + 2 * i, 2);
    values[i] = Half{half}.ToFloat();
  }
}

template <typename D>
HWY_INLINE void StoreTopHalves(D d, const float* values, bool rounds, std::byte* halves) {
  const hn::Rebind<uint16_t, D> narrow;
  auto bits = hn::BitCast(d, hn::LoadU(hn::Rebind<float, D>(), values));
  if (rounds) {
    const auto is_odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(d, 1));
    bits = hn::Add(bits, hn::Add(is_odd, hn::Set(d, 0x7fff)));
  }
  // Highway's stores need each half aligned. The compiler makes one store of this copy.
  std::array<uint16_t, hn::MaxLanes(narrow)> aligned;
  hn::StoreU(hn::TruncateTo(narrow, hn::ShiftRight<16>(bits)), narrow, aligned.data());
  std::memcpy(halves, aligned.data(), 2 * hn::Lanes(narrow));
}

void NarrowToBF16(const float* values, size_t count, bool rounds, std::byte* halves) {
  const hn::ScalableTag<uint32_t> wide;
  size_t done = 0;
  for (; done + hn::Lanes(wide) <= count; done += hn::Lanes(wide)) {
    PrefetchNextPage(values + done);
    StoreTopHalves(wide, values + done, rounds, halves + 2 * done);
  }
  for (; done < count; ++done) {
    const auto top = static_cast<uint16_t>(std::bit_cast<uint32_t>(values[done]) >> 16);
    const uint16_t half = rounds ? BFloat16::Nearest(values[done]).bits : top;
    std::memcpy(halves + 2 * done, &half, 2);
  }
}

void Narrow(const float* values, size_t count, Narrowing how, std::byte* halves) {
  if (how != Narrowing::kF16) return NarrowToBF16(values, count, how == Narrowing::kBF16, halves);
  size_t done = 0;
#ifdef FEDPRESS_CONVERTS_F16
  const hn::ScalableTag<float> wide;
  const hn::Rebind<hwy::float16_t, decltype(wide)> narrow;
  const hn::Repartition<uint8_t, decltype(narrow)> bytes;
  for (; done + hn::Lanes(wide) <= count; done += hn::Lanes(wide)) {
    PrefetchNextPage(values + done);
    hn::StoreU(hn::BitCast(bytes, hn::DemoteTo(narrow, hn::LoadU(wide, values + done))), bytes,
               reinterpret_cast<uint8_t*>(halves) + 2 * done);
  }
#endif
  for (; done < count; ++done) {
    const Float16 half = Float16::Nearest(values[done]);
    std::memcpy(halves + 2 * done, &half, 2);
  }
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
