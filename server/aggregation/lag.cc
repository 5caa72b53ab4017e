#include "server/aggregation/lag.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace fedpress {

// On a quadratic, a pile of s times the distance to the optimum gives a reversal of g (1 - 1 / s),
// where g is the share of the way that a round goes; and forgetting f bounds s by g / f. So a gain
// of k settles at s = 1 + 1 / k whatever g is, and training converges while s is below 2.
double ShareOfLagToForget(const std::optional<PatchChain>& chain) {
  constexpr double kGain = 8;
  constexpr double kReversalByChance = 0.01;
  if (!chain) return 0;
  const double reversal = chain->reversal.value_or(0) - kReversalByChance;
  return std::clamp(kGain * reversal * (1 - chain->sent_share.value_or(1)), 0.0, 1.0);
}

// Overshoot comes in waves, so the mean rises quickly and falls slowly.
double NextReversal(const std::optional<PatchChain>& chain, double undone) {
  const double before = chain ? chain->reversal.value_or(0) : 0;
  if (!std::isfinite(undone)) return before;
  return before + (undone > before ? 0.5 : 0.1) * (std::clamp(undone, 0.0, 1.0) - before);
}

Lag Lag::Of(const Store& store) {
  const double share = ShareOfLagToForget(store.head().chain);
  if (share == 0) return {};
  Result<MappedModel> reference = store.snapshot().ReadModel(store.head().chain.value().reference);
  return reference.ok() ? Lag{*std::move(reference), share} : Lag();
}

}  // namespace fedpress
