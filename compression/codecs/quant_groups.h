#ifndef FEDPRESS_COMPRESSION_CODECS_QUANT_GROUPS_H_
#define FEDPRESS_COMPRESSION_CODECS_QUANT_GROUPS_H_

#include <algorithm>
#include <cstdint>
#include <functional>
#include <numeric>

#include "core/broadcast.h"
#include "fedpress/codec.h"

namespace fedpress {

// The groups of a tensor's elements that share bounds in `quant`. In each case the bounds are a
// small tensor that broadcasts against the values.
class QuantGroups {
 public:
  enum class Kind : uint8_t { kLayer = 0, kAxis = 1, kBlock = 2 };

  static constexpr uint32_t kSmallestBlock = 8;

  // The groups that one chunk touches: `count` from `first` on, starting over after the last.
  struct Window {
    uint64_t first;
    size_t count;
  };

  // `parameter` is the axis or the block's size.
  static Result<QuantGroups> Of(std::span<const int64_t> shape, Kind kind, uint32_t parameter) {
    const int64_t elements =
        std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
    Shape values = {1, elements};
    size_t axis = 0;
    if (kind == Kind::kAxis && parameter < shape.size()) {
      values.assign(shape.begin(), shape.end());
      axis = parameter;
    } else if (kind == Kind::kBlock && parameter >= kSmallestBlock) {
      values = {(elements + parameter - 1) / parameter, parameter};  // The last may be short.
    } else if (kind != Kind::kLayer || parameter != 0) {
      return DataLoss("grouping {} with parameter {} does not fit the tensor",
                      static_cast<int>(kind), parameter);
    }
    Shape bounds(values.size(), 1);
    bounds[axis] = values[axis];
    ASSIGN_OR_RETURN(Broadcast broadcast, Broadcast::Of(values, bounds));
    const auto inner = values.begin() + static_cast<ptrdiff_t>(axis) + 1;
    return QuantGroups(std::move(broadcast),
                       std::accumulate(inner, values.end(), uint64_t{1}, std::multiplies()));
  }

  uint64_t count() const { return broadcast_.y().elements; }

  Window WindowOf(uint64_t first, uint64_t elements) const {
    const uint64_t touched = (first + elements - 1) / stretch_ - first / stretch_ + 1;
    return touched >= count() ? Window{0, count()} : Window{first / stretch_ % count(), touched};
  }

  // Calls visit(offset, length, group) for each stretch of [first, first + elements) that lies in
  // one group. The offset is from `first`, and the group is its place in the window.
  template <typename Visitor>
  void ForEachStretch(uint64_t first, uint64_t elements, Visitor visit) const {
    const Window window = WindowOf(first, elements);
    broadcast_.ForEachRun(first, elements, [&](const Broadcast::Run& run) {
      const size_t group =
          run.y >= window.first ? run.y - window.first : run.y + count() - window.first;
      if (!run.y_advances) return visit(run.first - first, run.count, group);
      for (size_t i = 0; i < run.count; ++i) visit(run.first - first + i, size_t{1}, group + i);
    });
  }

 private:
  QuantGroups(Broadcast broadcast, uint64_t stretch)
      : broadcast_(std::move(broadcast)), stretch_(stretch) {}

  Broadcast broadcast_;
  uint64_t stretch_;  // How many consecutive elements are in one group.
};

}  // namespace fedpress

#endif  // FEDPRESS_COMPRESSION_CODECS_QUANT_GROUPS_H_
