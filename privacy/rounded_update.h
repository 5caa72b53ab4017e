#ifndef FEDPRESS_PRIVACY_ROUNDED_UPDATE_H_
#define FEDPRESS_PRIVACY_ROUNDED_UPDATE_H_

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "privacy/grid.h"
#include "privacy/rotation.h"

namespace fedpress {

// One client's update on the grid. The same chunk always gives the same codes. Not thread-safe.
class RoundedUpdate {
 public:
  // `tensors` must stay as they are. With `clip_norm`, what the codes are worth has at most that
  // norm for each unit of weight.
  RoundedUpdate(std::vector<TensorView> tensors, Grid grid, uint64_t weight,
                std::optional<double> clip_norm);

  // The update's norm within `clip_norm`; and of what lay beyond the grid, its norm and its share
  // of the values.
  double norm() const { return norm_; }
  double clipped_norm() const { return clipped_norm_; }
  double clipped_share() const { return clipped_share_; }

  void Codes(size_t tensor, uint32_t index, std::span<uint32_t> codes) const;

  // What the codes leave out because it lay beyond the grid. Valid until this thread's next call.
  // A last pass through the chunks, in order, may overwrite each with it.
  std::span<double> Excess(size_t tensor, uint32_t index) const;

 private:
  // One block of the rotation, in units of the grid's range.
  struct HeldBlock {
    std::optional<size_t> number;
    bool is_excess = false;  // Turned back; otherwise it is the rotated values, without `trim_`.
    std::vector<float> values;
  };

  double Measure();
  void Round(size_t tensor, uint32_t index, std::span<const double> values,
             std::span<uint32_t> codes) const;

  // The chunk as it meets the grid. Valid until this thread's next call, as is the next one.
  std::span<double> ValuesOnGrid(size_t tensor, uint32_t index) const;
  std::span<double> FromBlock(size_t tensor, uint32_t index, bool excess) const;
  void Hold(size_t block, bool excess) const;

  std::vector<TensorView> tensors_;
  Grid grid_;
  double weight_;
  uint64_t seed_;
  double shrink_ = 1;  // To the clip norm.
  double trim_ = 1;    // Further, by what rounding adds.
  double norm_ = 0;
  double clipped_norm_ = 0;
  double clipped_share_ = 0;
  std::optional<Rotation> rotation_;
  mutable HeldBlock held_;
};

}  // namespace fedpress

#endif  // FEDPRESS_PRIVACY_ROUNDED_UPDATE_H_
