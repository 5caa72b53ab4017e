#ifndef FEDPRESS_PRIVACY_NOISE_SHARE_H_
#define FEDPRESS_PRIVACY_NOISE_SHARE_H_

#include <cstdint>
#include <span>
#include <utility>

#include "fedpress/status.h"
#include "privacy/grid.h"
#include "privacy/noise.h"

namespace fedpress {

// What one client adds to its codes in one attempt, under distributed noise. The shares of the
// fewest clients that may be unmasked make up the whole noise, so drop-outs cost no privacy.
class NoiseShare {
 public:
  // `whole` is the sum's noise, and the update has `tensors`. Fails if the grid is too fine for it.
  static Result<NoiseShare> Draw(const NoisePlan& whole, Grid grid, size_t tensors);

  // The deviation of the sum's noise if nobody drops out, on a grid of this step.
  static double MostInSum(double whole_stddev, uint32_t cohort, double step);

  // The same chunk, counted among all of the update's, always gets the same noise.
  void AddTo(size_t tensor, uint64_t chunk, std::span<uint32_t> codes) const;
  void AddToVote(std::span<uint32_t> tallies) const;

 private:
  NoiseShare(const NoisePlan& whole, Grid grid, size_t tensors)
      : whole_(whole), grid_(std::move(grid)), tensors_(tensors) {}

  double Variance(double whole_stddev, double step) const;  // Of the share, in squared steps.

  NoisePlan whole_;
  Grid grid_;
  size_t tensors_;
  Secret seed_ = RandomSecret();
};

}  // namespace fedpress

#endif  // FEDPRESS_PRIVACY_NOISE_SHARE_H_
