// Broadcasting of two shapes, by NumPy's rule: the shorter gets leading 1s, and on each axis the
// sizes must be equal or one of them 1. It offers what GraphEngine's BCast does.

#ifndef FEDPRESS_CORE_BROADCAST_H_
#define FEDPRESS_CORE_BROADCAST_H_

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "core/errors.h"
#include "fedpress/tensor.h"

namespace fedpress {

// Immutable.
class Broadcast {
 public:
  struct Operand {
    Shape reshape;  // Its shape with the leading 1s.
    Shape repeats;  // How often it is repeated along each axis.

    // Reducing the output over these axes gives the operand's shape. They are all those where it
    // has size 1, whether or not it is repeated there.
    std::vector<int> reduction_axes;
    uint64_t elements = 0;
  };

  // Consecutive output elements, along which each operand either advances by one or stands still.
  struct Run {
    uint64_t first;
    uint64_t count;
    uint64_t x;
    uint64_t y;
    bool x_advances;
    bool y_advances;
  };

  static Result<Broadcast> Of(std::span<const int64_t> x, std::span<const int64_t> y);

  const Operand& x() const { return x_; }
  const Operand& y() const { return y_; }
  const Shape& output_shape() const { return output_shape_; }
  uint64_t elements() const { return elements_; }

  // The output's shape; but for two scalars this, the reshapes and the repeats are [1].
  Shape result_shape() const { return output_shape_.empty() ? Shape{1} : output_shape_; }

  // Covers the output elements [first, first + count) with runs that are as long as can be. Hot
  // loops use this, and need no index for each element.
  template <typename Visitor>
  void ForEachRun(uint64_t first, uint64_t count, Visitor visit) const {
    for (const uint64_t end = first + count; first < end;) {
      Run run = RunAt(first);
      run.count = std::min<uint64_t>(run.count, end - first);
      visit(run);
      first += run.count;
    }
  }

  // The run from an output element to the end of its row.
  Run RunAt(uint64_t first) const;

  // For each output element in row-major order, the offsets into x and y.
  std::vector<std::pair<uint64_t, uint64_t>> IndexPairs() const;

  // Gives function(x, y), a Result<Out>, for each output element, or the first failure.
  template <typename Out, typename X, typename Y, typename Function>
  Result<std::vector<Out>> Apply(std::span<const X> xs, std::span<const Y> ys,
                                 Function function) const {
    if (xs.size() != x_.elements || ys.size() != y_.elements) {
      return InvalidArgument("expected operands of {} and {} elements, got {} and {}", x_.elements,
                             y_.elements, xs.size(), ys.size());
    }
    std::vector<Out> output;
    output.reserve(elements_);
    while (output.size() < elements_) {
      const Run run = RunAt(output.size());
      for (size_t i = 0; i < run.count; ++i) {
        Result<Out> value =
            function(xs[run.x + (run.x_advances ? i : 0)], ys[run.y + (run.y_advances ? i : 0)]);
        if (!value.ok()) return Within(value.status(), "element {}", output.size());
        output.push_back(*std::move(value));
      }
    }
    return output;
  }

 private:
  // Neighbouring axes that behave alike, as one. A stride of 0 means that the operand is repeated.
  struct MergedAxis {
    uint64_t size;
    uint64_t x_stride;
    uint64_t y_stride;
  };

  Broadcast() = default;
  void MergeAxes();

  Operand x_;
  Operand y_;
  Shape output_shape_;
  uint64_t elements_ = 0;
  std::vector<MergedAxis> axes_;  // Innermost first; never empty.
};

}  // namespace fedpress

#endif  // FEDPRESS_CORE_BROADCAST_H_
