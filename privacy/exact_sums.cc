#include "privacy/exact_sums.h"

#include <array>
#include <cmath>
#include <optional>

#include "core/errors.h"

namespace fedpress {
namespace {

constexpr int kDigitBits = 16;
constexpr int64_t kBase = int64_t{1} << kDigitBits;
constexpr int kIntegerDigits = 4;
constexpr int kFloatDigits = 9;
constexpr int kFractionDigits = 4;

int DigitsOf(DType dtype) { return dtype == DType::kI64 ? kIntegerDigits : kFloatDigits; }

// A total as a sign and digits within the base, lowest first, with two more for what is carried.
struct Total {
  explicit Total(std::span<const uint32_t> sums) : is_negative(Carry(sums, 1) < 0) {
    if (is_negative) Carry(sums, -1);
  }

  // Returns what is carried beyond the last digit, which is negative if the total is.
  int64_t Carry(std::span<const uint32_t> sums, int64_t sign) {
    int64_t carry = 0;
    for (size_t i = 0; i < digits.size(); ++i) {
      carry += i < sums.size() ? sign * static_cast<int32_t>(sums[i]) : 0;
      digits[i] = static_cast<uint16_t>(carry & (kBase - 1));
      carry >>= kDigitBits;
    }
    return carry;
  }

  std::optional<int64_t> AsInteger() const {
    uint64_t magnitude = 0;
    for (size_t i = digits.size(); i-- > 0;) {
      if (magnitude >> (64 - kDigitBits) != 0) return std::nullopt;
      magnitude = magnitude << kDigitBits | digits[i];
    }
    if (magnitude > INT64_MAX) return std::nullopt;
    return (is_negative ? -1 : 1) * static_cast<int64_t>(magnitude);
  }

  double AsFloat() const {
    double magnitude = 0;
    for (size_t i = 0; i < digits.size(); ++i)
      magnitude += std::ldexp(digits[i], (static_cast<int>(i) - kFractionDigits) * kDigitBits);
    return is_negative ? -magnitude : magnitude;
  }

  std::array<uint16_t, kFloatDigits + 2> digits{};
  bool is_negative;
};

}  // namespace

size_t SumDigitCount(std::span<const TensorSlot> tensors) {
  size_t count = 0;
  for (const TensorSlot& slot : tensors) {
    if (slot.role == Role::kSum) count += slot.type.elements() * DigitsOf(slot.type.dtype());
  }
  return count;
}

Status AppendDigits(const TensorView& tensor, std::vector<uint32_t>& digits) {
  for (size_t offset = 0; offset < tensor.bytes.size(); offset += sizeof(int64_t)) {
    if (tensor.type.dtype() == DType::kI64) {
      auto rest = Load<int64_t>(tensor.bytes.subspan(offset));
      for (int i = 0; i < kIntegerDigits; ++i, rest /= kBase)
        digits.push_back(static_cast<uint32_t>(rest % kBase));
      continue;
    }
    const auto value = Load<double>(tensor.bytes.subspan(offset));
    if (!(std::abs(value) < 0x1p80))
      return InvalidArgument("a secure sum takes values below 2^80, got {}", value);
    for (int i = 0; i < kFloatDigits; ++i) {
      const double shifted = std::ldexp(value, (kFractionDigits - i) * kDigitBits);
      digits.push_back(static_cast<uint32_t>(static_cast<int32_t>(std::fmod(shifted, kBase))));
    }
  }
  return {};
}

Result<Tensor> TakeSum(const TensorType& type, std::span<const uint32_t>& digits) {
  Tensor sum(type);
  const size_t width = DigitsOf(type.dtype());
  for (size_t i = 0; i < type.elements(); ++i, digits = digits.subspan(width)) {
    const Total total(digits.first(width));
    if (type.dtype() == DType::kF64) {
      sum.values<double>()[i] = total.AsFloat();
    } else if (const std::optional<int64_t> value = total.AsInteger()) {
      sum.values<int64_t>()[i] = *value;
    } else {
      return FailedPrecondition("a sum is beyond I64");
    }
  }
  return sum;
}

}  // namespace fedpress
