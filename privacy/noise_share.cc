#include "privacy/noise_share.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/errors.h"
#include "privacy/discrete_gaussian.h"
#include "privacy/neighbourhood.h"

namespace fedpress {

Result<NoiseShare> NoiseShare::Draw(const NoisePlan& whole, Grid grid, size_t tensors) {
  NoiseShare share(whole, std::move(grid), tensors);
  double largest = share.Variance(whole.vote_stddev, Tallies::kVoteStep);
  for (size_t tensor = 0; tensor < tensors; ++tensor)
    largest = std::max(largest, share.Variance(whole.stddev, share.grid_.Worth(tensor, tensors)));
  if (std::sqrt(largest) <= kLargestDiscreteDeviation) return share;
  return InvalidArgument("its grid is too fine for the noise");
}

double NoiseShare::MostInSum(double whole_stddev, uint32_t cohort, double step) {
  return std::sqrt(
      cohort * (whole_stddev * whole_stddev / FewestInSum(cohort) + kExtraVariance * step * step));
}

void NoiseShare::AddTo(size_t tensor, uint64_t chunk, std::span<uint32_t> codes) const {
  AddDiscreteGaussian(seed_, chunk, Variance(whole_.stddev, grid_.Worth(tensor, tensors_)), codes);
}

void NoiseShare::AddToVote(std::span<uint32_t> tallies) const {
  if (whole_.vote_stddev == 0) return;
  AddDiscreteGaussian(seed_, kVoteStream, Variance(whole_.vote_stddev, Tallies::kVoteStep),
                      tallies.subspan(Tallies::kVoteCode, 1));
}

double NoiseShare::Variance(double whole_stddev, double step) const {
  return std::pow(whole_stddev / step, 2) / FewestInSum(grid_.accord.cohort()) + kExtraVariance;
}

}  // namespace fedpress
