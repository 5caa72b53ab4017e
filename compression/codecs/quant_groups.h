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

  // Consecutive elements, which either lie in one group or each in the next.
  struct Run {
    template <typename T>
    std::span<T> Of(std::span<T> elements) const {
      return elements.subspan(offset, length);
    }

    size_t offset;
    size_t length;
    size_t group;  // The first element's, as a place in the window.
    bool crosses_groups;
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
    return QuantGroups(kind, parameter, std::move(broadcast),
                       std::accumulate(inner, values.end(), uint64_t{1}, std::multiplies()));
  }

  Kind kind() const { return kind_; }
  uint32_t parameter() const { return parameter_; }
  uint64_t count() const { return broadcast_.y().elements; }

  Window WindowOf(uint64_t first, uint64_t elements) const {
    const uint64_t touched = (first + elements - 1) / stretch_ - first / stretch_ + 1;
    return {touched >= count() ? 0 : first / stretch_ % count(),
            static_cast<size_t>(std::min(touched, count()))};
  }

  // Covers [first, first + elements) with calls of visit(run). Offsets are from `first`.
  template <typename Visitor>
  void ForEachRun(uint64_t first, uint64_t elements, Visitor visit) const {
    const Window window = WindowOf(first, elements);
    if (kind_ == Kind::kBlock) {  // Broadcast would divide for each block, which small ones feel.
      size_t length = stretch_ - first % stretch_;
      for (size_t offset = 0, group = 0; offset < elements; offset += length, length = stretch_)
        visit(Run{offset, std::min<size_t>(length, elements - offset), group++, false});
      return;
    }
    broadcast_.ForEachRun(first, elements, [&](const Broadcast::Run& run) {
      const size_t group =
          run.y >= window.first ? run.y - window.first : run.y + count() - window.first;
      visit(Run{static_cast<size_t>(run.first - first), static_cast<size_t>(run.count), group,
                run.y_advances});
    });
  }

  // The same with runs that do not cross groups.
  template <typename Visitor>
  void ForEachStretch(uint64_t first, uint64_t elements, Visitor visit) const {
    ForEachRun(first, elements, [&](const Run& run) {
      if (!run.crosses_groups) return visit(run);
      for (size_t i = 0; i < run.length; ++i) visit(Run{run.offset + i, 1, run.group + i, false});
    });
  }

 private:
  QuantGroups(Kind kind, uint32_t parameter, Broadcast broadcast, uint64_t stretch)
      : kind_(kind), parameter_(parameter), broadcast_(std::move(broadcast)), stretch_(stretch) {}

  Kind kind_;
  uint32_t parameter_;
  Broadcast broadcast_;
  uint64_t stretch_;  // How many consecutive elements are in one group.
};

}  // namespace fedpress

#endif  // FEDPRESS_COMPRESSION_CODECS_QUANT_GROUPS_H_
