#include "core/broadcast.h"

#include "tests/support/vectors.h"

namespace fedpress {
namespace {

using testing::ElementsAre;

Result<Broadcast> Of(const Shape& x, const Shape& y) { return Broadcast::Of(x, y); }

std::pair<std::vector<uint64_t>, std::vector<uint64_t>> Indexes(const Broadcast& broadcast) {
  std::pair<std::vector<uint64_t>, std::vector<uint64_t>> lists;
  for (const auto& [x, y] : broadcast.IndexPairs()) {
    lists.first.push_back(x);
    lists.second.push_back(y);
  }
  return lists;
}

TEST(Broadcast, DescribesBothSides) {
  const Broadcast broadcast = *Of({3, 1}, {2, 1, 2});
  EXPECT_THAT(broadcast.output_shape(), ElementsAre(2, 3, 2));
  EXPECT_THAT(broadcast.x().reshape, ElementsAre(1, 3, 1));
  EXPECT_THAT(broadcast.x().repeats, ElementsAre(2, 1, 2));
  EXPECT_THAT(broadcast.x().reduction_axes, ElementsAre(0, 2));
  EXPECT_THAT(broadcast.y().reduction_axes, ElementsAre(1));
  EXPECT_THAT(Indexes(broadcast).first, ElementsAre(0, 0, 1, 1, 2, 2, 0, 0, 1, 1, 2, 2));
  EXPECT_THAT(Indexes(broadcast).second, ElementsAre(0, 1, 0, 1, 0, 1, 2, 3, 2, 3, 2, 3));
}

TEST(Broadcast, RefusesWhatDoesNotFitAndHasNoIndexesForAnEmptyOutput) {
  EXPECT_FAILS(Of({5, 3, 2}, {3}), "[5, 3, 2] with [3]", "axis 2");
  EXPECT_FAILS(Of({-1, 2}, {2}), "negative");
  EXPECT_FAILS(Of({1LL << 40, 1}, {1LL << 40}), "2^48");
  EXPECT_TRUE(Of({2, 0, 5}, {5})->IndexPairs().empty());
}

TEST(Broadcast, MakesOneRunOfAxesThatBehaveAlike) {
  std::vector<size_t> lengths;
  Of({4, 3, 1, 5}, {4, 1, 1, 1})->ForEachRun(10, 30, [&](const Broadcast::Run& run) {
    lengths.push_back(run.count);
  });
  EXPECT_THAT(lengths, ElementsAre(5, 15, 10));
}

TEST(Broadcast, AppliesAFunctionUntilItFails) {
  int calls = 0;
  const auto divide = [&](const std::vector<int>& xs, const std::vector<int>& ys) {
    calls = 0;
    return Of({2, 1}, {2})
        ->Apply<int>(std::span(xs), std::span(ys), [&](int x, int y) -> Result<int> {
          ++calls;
          if (y == 0) return InvalidArgument("division by zero");
          return x / y;
        });
  };
  EXPECT_THAT(*divide({6, 12}, {2, 3}), ElementsAre(3, 2, 6, 4));
  EXPECT_FAILS(divide({6, 12}, {2, 0}), "element 1: division by zero");
  EXPECT_EQ(calls, 2);
  EXPECT_FAILS(divide({6}, {2, 3}), "2 and 2 elements, got 1 and 2");
}

TEST(Broadcast, MatchesTheReferenceVectors) {
  const nlohmann::json cases = VectorCases("broadcast");
  if (cases.empty()) GTEST_SKIP() << "FEDPRESS_REFERENCE_DIR is not set";
  for (const nlohmann::json& vector : cases) {
    const Result<Broadcast> got = Of(vector.at("x"), vector.at("y"));
    ASSERT_EQ(got.ok(), vector.at("ok")) << vector;
    if (!got.ok()) continue;
    nlohmann::json actual = vector;
    actual.update({{"x_reshape", got->x().reshape},
                   {"x_bcast", got->x().repeats},
                   {"y_reshape", got->y().reshape},
                   {"y_bcast", got->y().repeats},
                   {"result_shape", got->result_shape()},
                   {"output_shape", got->output_shape()},
                   {"grad_x_reduce_idx", got->x().reduction_axes},
                   {"grad_y_reduce_idx", got->y().reduction_axes}});
    if (vector.contains("x_indexes")) {
      actual.update({{"x_indexes", Indexes(*got).first}, {"y_indexes", Indexes(*got).second}});
    }
    EXPECT_EQ(actual.dump(), vector.dump());
  }
}

}  // namespace
}  // namespace fedpress
