#include "server/privacy/participation.h"

#include <algorithm>

#include "core/errors.h"

namespace fedpress {

Result<Participation> Participation::Count(const PrivacyConfig& config, const Snapshot& snapshot) {
  Participation participation;
  if (!config.IsDifferential() || config.sampling_rate) return participation;
  const auto count_after = [&](const Snapshot& history, uint32_t round) {
    return history.WalkHistory([&](const StoredFile& /*file*/, const Commit& commit) {
      if (commit.record.round > round) participation.Add(config, commit.record);
      return commit.record.round > round;
    });
  };
  RETURN_IF_ERROR(count_after(snapshot, 0));
  for (const Rollback& rollback : snapshot.head.rollbacks) {
    ASSIGN_OR_RETURN(const Snapshot replaced, snapshot.BeforeRollback(rollback.number));
    RETURN_IF_ERROR(count_after(replaced, rollback.to_round));
  }
  return participation;
}

PrivacySpent Participation::Charge(const PrivacyConfig& config, const PrivacySpent& before,
                                   const RoundRecord& record) const {
  if (config.sampling_rate) return config.Charged(before, before.rounds_charged + 1);
  uint32_t most = before.rounds_charged;
  for (const Participant& participant : record.participants) {
    const auto found = rounds_.find(participant.name);
    most = std::max(most, 1 + (found != rounds_.end() ? found->second : 0));
  }
  return config.Charged(before, most);
}

void Participation::Add(const PrivacyConfig& config, const RoundRecord& record) {
  if (!config.IsDifferential() || config.sampling_rate) return;
  for (const Participant& participant : record.participants) ++rounds_[participant.name];
}

}  // namespace fedpress
