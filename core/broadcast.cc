#include "core/broadcast.h"

#include "core/tensor_type.h"

namespace fedpress {
namespace {

Shape Padded(std::span<const int64_t> shape, size_t rank) {
  Shape padded(rank - shape.size(), 1);
  padded.insert(padded.end(), shape.begin(), shape.end());
  return padded;
}

Result<Broadcast::Operand> Describe(std::span<const int64_t> own, std::span<const int64_t> other) {
  const size_t rank = std::max(own.size(), other.size());
  Broadcast::Operand operand{.reshape = Padded(own, std::max<size_t>(rank, 1)),
                             .repeats = Padded(other, std::max<size_t>(rank, 1))};
  ASSIGN_OR_RETURN(operand.elements, CountElements(own));
  for (size_t axis = 0; axis < rank; ++axis) {
    if (operand.reshape[axis] == 1) {
      operand.reduction_axes.push_back(static_cast<int>(axis));
    } else {
      operand.repeats[axis] = 1;
    }
  }
  return operand;
}

}  // namespace

Result<Broadcast> Broadcast::Of(std::span<const int64_t> x, std::span<const int64_t> y) {
  Broadcast broadcast;
  ASSIGN_OR_RETURN(broadcast.x_, Describe(x, y));
  ASSIGN_OR_RETURN(broadcast.y_, Describe(y, x));
  for (size_t axis = 0; axis < std::max(x.size(), y.size()); ++axis) {
    const int64_t x_size = broadcast.x_.reshape[axis];
    const int64_t y_size = broadcast.y_.reshape[axis];
    if (x_size != y_size && x_size != 1 && y_size != 1) {
      return InvalidArgument("cannot broadcast {} with {}: {} and {} meet on axis {}", ShapeText(x),
                             ShapeText(y), x_size, y_size, axis);
    }
    broadcast.output_shape_.push_back(x_size == 1 ? y_size : x_size);
  }
  ASSIGN_OR_RETURN(broadcast.elements_, CountElements(broadcast.output_shape_));
  broadcast.MergeAxes();
  return broadcast;
}

void Broadcast::MergeAxes() {
  uint64_t x_stride = 1;
  uint64_t y_stride = 1;
  for (size_t axis = output_shape_.size(); axis-- > 0;) {
    const auto size = static_cast<uint64_t>(output_shape_[axis]);
    if (size == 1) continue;
    const MergedAxis next{size, x_.reshape[axis] == 1 ? 0 : x_stride,
                          y_.reshape[axis] == 1 ? 0 : y_stride};
    if (!axes_.empty() && (axes_.back().x_stride == 0) == (next.x_stride == 0) &&
        (axes_.back().y_stride == 0) == (next.y_stride == 0)) {
      axes_.back().size *= size;
    } else {
      axes_.push_back(next);
    }
    x_stride *= static_cast<uint64_t>(x_.reshape[axis]);
    y_stride *= static_cast<uint64_t>(y_.reshape[axis]);
  }
  if (axes_.empty()) axes_.push_back({1, 0, 0});
}

Broadcast::Run Broadcast::RunAt(uint64_t first) const {
  const MergedAxis& row = axes_.front();
  Run run{first, row.size - first % row.size, 0, 0, row.x_stride != 0, row.y_stride != 0};
  for (const MergedAxis& axis : axes_) {
    run.x += first % axis.size * axis.x_stride;
    run.y += first % axis.size * axis.y_stride;
    first /= axis.size;
  }
  return run;
}

std::vector<std::pair<uint64_t, uint64_t>> Broadcast::IndexPairs() const {
  std::vector<std::pair<uint64_t, uint64_t>> pairs;
  ForEachRun(0, elements_, [&](const Run& run) {
    for (size_t i = 0; i < run.count; ++i) {
      pairs.emplace_back(run.x + (run.x_advances ? i : 0), run.y + (run.y_advances ? i : 0));
    }
  });
  return pairs;
}

}  // namespace fedpress
