#include "privacy/rotation.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

#include "compression/chunking.h"
#include "core/hash.h"
#include "privacy/rounded_update.h"
#include "tests/support/support.h"

namespace fedpress {
namespace {

TensorType Floats(int64_t count) { return *TensorType::Of(DType::kF32, {count}); }

// One pass as schema/secure.fbs has it, by the Hadamard matrix's entries.
void PassByDefinition(uint64_t attempt, uint64_t pass, std::span<float> values) {
  const std::vector<float> before(values.begin(), values.end());
  for (size_t row = 0; row < values.size(); ++row) {
    double sum = 0;
    for (size_t i = 0; i < values.size(); ++i) {
      const uint64_t flips =
          (RandomBits(RandomBits(attempt, pass), i / 64) >> i % 64) + std::popcount(row & i);
      sum += flips % 2 == 0 ? before[i] : -before[i];
    }
    values[row] = static_cast<float>(sum / std::sqrt(values.size()));
  }
}

TEST(Rotation, FollowsItsDefinitionAndIsUndone) {
  for (const int64_t size : {0, 1, 3, 128, 129, 255}) {
    const std::vector<float> first = Gaussian(size, 1);
    std::vector<float> expected = first;
    const size_t power = std::bit_floor(first.size());
    PassByDefinition(7, 4, std::span(expected).first(power));
    if (power < first.size()) PassByDefinition(7, 5, std::span(expected).last(power));

    const Rotation rotation(std::vector(3, Floats(size)), size, 7);
    std::vector<float> values = first;
    rotation.Apply(2, std::span(values));
    EXPECT_THAT(values, testing::Pointwise(testing::FloatNear(1e-5), expected));
    rotation.Undo(2, std::span(values));
    EXPECT_THAT(values, testing::Pointwise(testing::FloatNear(1e-5), first));
  }
}

TEST(Rotation, BlocksCrossTensorsAndLeaveNoSmallOneAlone) {
  const std::vector<TensorType> types = {Floats(3),      Floats(200'000),
                                         Floats(0),      *TensorType::Of(DType::kI64, {70'000}),
                                         Floats(70'000), Floats(2)};
  const Rotation rotation(types, 100'000, 0);
  ASSERT_EQ(rotation.blocks().size(), 2);
  EXPECT_THAT(rotation.blocks()[0], testing::FieldsAre(0, 3, 3 + 2 * 65'536));
  EXPECT_THAT(rotation.blocks()[1], testing::FieldsAre(3, 7, 200'000 - 2 * 65'536 + 70'002));
  EXPECT_EQ(rotation.PlaceOf(3, 1).count, 0);
  EXPECT_THAT(rotation.PlaceOf(5, 0), testing::FieldsAre(5, 0, 1, rotation.largest_block() - 2, 2));
}

TEST(Rotation, TheSpanGrowsWithTheModelUpToALimit) {
  const auto span_for = [](uint64_t values) {
    return Rotation::SpanFor(3, RangeForNorm(3, values, 8));
  };
  EXPECT_EQ(span_for(1000), 0);
  EXPECT_EQ(span_for(1'000'000), 1 << 20);
  EXPECT_EQ(span_for(80'000'000), 1 << 21);
  EXPECT_EQ(span_for(uint64_t{1} << 48), Rotation::kLargestSpan);
  EXPECT_FAILS((Grid{MakeAccord(0, {1, 1}, 1, 8), {1}, Rotation::kLargestSpan + 1}.Check(1)),
               "not usable");
}

TEST(Rotation, TheCodesAndTheExcessMakeUpTheUpdateEvenWhenItIsOverwritten) {
  constexpr size_t kTensors = 6;
  constexpr int64_t kSize = 500;
  const std::vector<float> first = Gaussian(kTensors * kSize, 2);
  std::vector<float> memory = first;
  std::vector<TensorView> views;
  views.reserve(kTensors);
  for (size_t i = 0; i < kTensors; ++i)
    views.push_back({Floats(kSize), std::as_bytes(std::span(memory).subspan(i * kSize, kSize))});
  const Grid grid{MakeAccord(9, {1, 1}, 1, 16), {1}, 3 * kSize};
  const RoundedUpdate update(views, grid, 1, std::nullopt);
  EXPECT_NEAR(update.clipped_share(), 0.32, 0.04);

  std::vector<float> sent;
  std::vector<uint32_t> codes(kSize);
  for (size_t i = 0; i < kTensors; ++i) {
    update.Codes(i, 0, codes);
    for (const uint32_t code : codes)
      sent.push_back(static_cast<float>(static_cast<int32_t>(code) * grid.Worth(0, 1)));
  }
  const Rotation rotation(std::vector(kTensors, Floats(kSize)), grid.rotation_span, 9);
  rotation.Undo(0, std::span(sent).first(3 * kSize));
  rotation.Undo(1, std::span(sent).last(3 * kSize));

  for (size_t i = 0; i < kTensors; ++i) {
    std::ranges::transform(update.Excess(i, 0), &memory[i * kSize],
                           [](double value) { return static_cast<float>(value); });
  }
  EXPECT_NEAR(std::sqrt(std::inner_product(memory.begin(), memory.end(), memory.begin(), 0.0)),
              update.clipped_norm(), 1e-3);
  std::ranges::transform(sent, memory, sent.begin(), std::plus());
  EXPECT_THAT(sent, testing::Pointwise(testing::FloatNear(2e-4), first));
}

TEST(Rotation, TheCodesStayWithinTheClipNormAndZerosGiveZeros) {
  for (const float size : {0.0F, 1.0F, 3e38F}) {
    std::vector<float> values(3000);
    values.back() = size;
    const Grid grid{MakeAccord(1, {1, 1}, 1, 8), {RangeForNorm(1, values.size(), 8)}, 1 << 20};
    const RoundedUpdate update({{Floats(3000), std::as_bytes(std::span(values))}}, grid, 1, 1.0);
    std::vector<uint32_t> codes(values.size());
    update.Codes(0, 0, codes);
    double squares = 0;
    for (const uint32_t code : codes)
      squares += std::pow(static_cast<int32_t>(code) * grid.Worth(0, 1), 2);
    EXPECT_LE(squares, size > 0 ? 1 : 0);
    EXPECT_GE(squares, size > 0 ? 0.95 : 0);
    EXPECT_EQ(update.clipped_norm(), 0);
  }
}

}  // namespace
}  // namespace fedpress
