// A task's privacy terms: checking them against the client's options, and applying them to an
// update.

#ifndef FEDPRESS_CLIENT_SESSION_PRIVATE_UPDATE_H_
#define FEDPRESS_CLIENT_SESSION_PRIVATE_UPDATE_H_

#include <string>

#include "client/session/update_values.h"
#include "fedpress/client.h"
#include "privacy/noise.h"
#include "proto/federation.pb.h"

namespace fedpress::internal {

inline bool IsSecure(const v1::Privacy& privacy) { return privacy.fewest_in_sum() > 0; }

// In full, and once for each update. Distributed noise is drawn for each secure attempt instead.
inline bool AddsNoise(const v1::Privacy& privacy) {
  return privacy.noise_stddev() > 0 && !privacy.noise_is_distributed();
}

inline NoisePlan NoiseOf(const v1::Privacy& privacy) {
  return {privacy.clip_norm(), privacy.noise_stddev(), privacy.vote_stddev()};
}

// Such a client sends no examples or metrics with an update, since those would have no noise.
inline bool InsistsOnNoise(const ClientOptions& options) {
  return options.min_noise_multiplier > 0 || options.min_distributed_noise > 0;
}

// Fails with kFailedPrecondition if a training task offers less than the client insists on.
Status CheckPrivacy(const v1::Privacy& privacy, const ClientOptions& options);

// A digest of all that a client relies on its neighbours having been told as well: the privacy
// terms, and which tensors are summed in which order. Clients of any release must get the same.
std::string BoundTerms(const v1::Privacy& privacy, const Manifest& manifest);

// Clips the gathered values and adds noise, if the task says so. Returns the client's vote.
double ApplyNoise(const v1::Privacy& privacy, UpdateValues& update);

// An exact sum has neither a bound nor noise, so no server gets one where it has promised those.
inline bool SendsExactSums(const v1::Privacy& privacy) {
  return IsSecure(privacy) && privacy.clip_norm() == 0 && !AddsNoise(privacy);
}

// See privacy/exact_sums.h. `values` are those of the manifest's uploaded tensors.
Result<std::vector<uint32_t>> SumWords(const Manifest& manifest,
                                       std::span<const TensorView> values);

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_SESSION_PRIVATE_UPDATE_H_
