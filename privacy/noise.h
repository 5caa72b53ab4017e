// The Gaussian mechanism on whole updates (McMahan et al. 2018), with the adaptive clipping of
// Andrew et al. 2021.

#ifndef FEDPRESS_PRIVACY_NOISE_H_
#define FEDPRESS_PRIVACY_NOISE_H_

#include <cstdint>
#include <span>

#include "core/tensor_type.h"
#include "privacy/primitives.h"

namespace fedpress {

struct NoisePlan {
  // Splits `multiplier` between the update and, unless `vote_stddev` is 0, the vote. That must be
  // more than half the multiplier.
  static NoisePlan For(double multiplier, double clip_norm, double vote_stddev);

  // Of update and vote together.
  double Multiplier() const;

  double clip_norm = 0;
  double stddev = 0;  // On each value.
  double vote_stddev = 0;
};

// A client's say in the next clip norm. An update of zeros has none, so that every vote is within a
// half of that.
inline double ClipVote(double norm, double clip_norm) {
  if (norm == 0) return 0;
  return norm <= clip_norm ? 0.5 : -0.5;
}

// By what an update of this norm is multiplied. It errs low, by more than a sum of squares can.
double ClipFactor(double norm, double clip_norm);

// The same seed and stream give the same noise.
void AddNoise(const Secret& seed, uint64_t stream, double stddev, std::span<double> values);
inline constexpr uint64_t kVoteStream = UINT64_MAX;

// Rounds `noise` to whole steps, and adds it modulo 2^32. For whole codes that is the Gaussian
// mechanism with its result rounded and wrapped, so it is at least as private.
void AddInSteps(std::span<const double> noise, double step, std::span<uint32_t> codes);

// What a grid or a ring leaves for noise. More comes twice in a billion values, and costs accuracy
// alone.
inline constexpr double kDeviationsOfRoom = 6;

// One chunk of a tensor; zeros if it is not floating. Valid until this thread's next call.
std::span<double> ChunkValues(const TensorView& tensor, uint32_t index);

double NormOf(std::span<const TensorView> tensors);

}  // namespace fedpress

#endif  // FEDPRESS_PRIVACY_NOISE_H_
