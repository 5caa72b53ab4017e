// What a job's rounds cost, under each kind of noise.

#ifndef FEDPRESS_SERVER_CONFIG_PRIVACY_ACCOUNT_H_
#define FEDPRESS_SERVER_CONFIG_PRIVACY_ACCOUNT_H_

#include <cstdint>
#include <optional>

#include "server/config/privacy_config.h"
#include "server/storage/snapshot.h"

namespace fedpress {

// The account of a new job, if it has differential privacy. Fails if the budget allows no round.
Result<std::optional<PrivacySpent>> OpenAccount(const PrivacyConfig& config, uint32_t rounds);

// Brings the two epsilons up to the account's counts of rounds. They never fall, not even below
// what a looser accountant has stated before.
PrivacySpent Settled(const PrivacyConfig& config, PrivacySpent spent);

// The account after so many more rounds, in as many of which as possible is the same client.
PrivacySpent AfterMoreRounds(const PrivacyConfig& config, PrivacySpent spent, uint32_t rounds);

// The account of the head of `snapshot`, which must have one, with a charge for what has no record:
// rounds whose records are lost, and a secure sum that was being unmasked. It goes by the settings
// that the job began with.
Result<PrivacySpent> ChargedForUnrecorded(const Snapshot& snapshot, bool was_unmasking);

// Whether a sum that is unmasked costs privacy, even if no model comes of it.
inline bool ChargesForUnmasking(const PrivacyConfig& config) {
  return config.Has(NoiseKind::kDistributed);
}

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_CONFIG_PRIVACY_ACCOUNT_H_
