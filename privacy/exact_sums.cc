#include "privacy/exact_sums.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "core/errors.h"
#include "privacy/grid.h"

namespace fedpress {
namespace {

constexpr int kWordBits = 32;
constexpr int kFractionWords = 2;  // Of a floating value. An integer has none.

using Wide = std::array<uint32_t, kWordsOfSum>;

void AddWithCarry(std::span<uint32_t> total, std::span<const uint32_t> more, bool subtracts) {
  uint64_t carry = subtracts ? 1 : 0;
  for (size_t i = 0; i < total.size(); ++i, carry >>= kWordBits) {
    carry += uint64_t{total[i]} + (subtracts ? ~more[i] : more[i]);
    total[i] = static_cast<uint32_t>(carry);
  }
}

Wide NegatedIf(bool is_negative, std::span<const uint32_t> value) {
  Wide result{};
  AddWithCarry(result, value, is_negative);
  return result;
}

Wide WideOf(int64_t value) {
  const auto bits = static_cast<uint64_t>(value);
  const uint32_t sign = value < 0 ? UINT32_MAX : 0;
  return {static_cast<uint32_t>(bits), static_cast<uint32_t>(bits >> kWordBits), sign, sign, sign};
}

Wide WideOf(double value) {
  Wide magnitude{};
  for (int i = 0; i < kWordsOfSum; ++i) {
    const double shifted = std::ldexp(std::abs(value), (kFractionWords - i) * kWordBits);
    magnitude[i] = static_cast<uint32_t>(std::fmod(shifted, 0x1p32));
  }
  return NegatedIf(value < 0, magnitude);
}

double FloatOf(std::span<const uint32_t> total) {
  const bool is_negative = total.back() > INT32_MAX;
  const Wide magnitude = NegatedIf(is_negative, total);
  double value = 0;
  for (int i = 0; i < kWordsOfSum; ++i)
    value += std::ldexp(magnitude[i], (i - kFractionWords) * kWordBits);
  return is_negative ? -value : value;
}

}  // namespace

size_t SumWordCount(std::span<const TensorSlot> tensors) {
  size_t count = 0;
  for (const TensorSlot& slot : tensors)
    count += slot.role == Role::kSum ? kWordsOfSum * slot.type.elements() : 0;
  return count;
}

Status AppendWords(const TensorView& tensor, std::vector<uint32_t>& words) {
  const bool is_floating = tensor.type.dtype() == DType::kF64;
  for (ByteView rest = tensor.bytes; !rest.empty(); rest = rest.subspan(sizeof(int64_t))) {
    if (is_floating && !(std::abs(Load<double>(rest)) < kLargestSecureSumValue))
      return InvalidArgument("a secure sum takes values below 2^80, got {}", Load<double>(rest));
    const Wide value = is_floating ? WideOf(Load<double>(rest)) : WideOf(Load<int64_t>(rest));
    words.insert(words.end(), value.begin(), value.end());
  }
  return {};
}

void AppendWords(double number, std::vector<uint32_t>& words) {
  const Wide value = WideOf(number);
  words.insert(words.end(), value.begin(), value.end());
}

double TakeNumber(std::span<const uint32_t>& words) {
  return FloatOf(std::exchange(words, words.subspan(kWordsOfSum)).first(kWordsOfSum));
}

Result<Tensor> TakeSum(const TensorType& type, std::span<const uint32_t>& words) {
  Tensor sum(type);
  for (size_t i = 0; i < type.elements(); ++i, words = words.subspan(kWordsOfSum)) {
    const std::span<const uint32_t> total = words.first(kWordsOfSum);
    if (type.dtype() == DType::kF64) {
      sum.values<double>()[i] = FloatOf(total);
      continue;
    }
    const int64_t value = sum.values<int64_t>()[i] = Load<int64_t>(std::as_bytes(total));
    if (!std::ranges::equal(WideOf(value), total)) return FailedPrecondition("a sum is beyond I64");
  }
  return sum;
}

void AddTallies(std::span<uint32_t> total, std::span<const uint32_t> more, bool subtracts) {
  for (size_t first = 0, width = 0; first < total.size(); first += width) {
    width = std::min<size_t>(first < Tallies::kCodes ? 1 : kWordsOfSum, total.size() - first);
    AddWithCarry(total.subspan(first, width), more.subspan(first, width), subtracts);
  }
}

}  // namespace fedpress
