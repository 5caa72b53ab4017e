#include "server/modes/privacy/participation.h"

#include <algorithm>

#include "core/errors.h"

namespace fedpress {

Result<Participation> Participation::Count(const PrivacyConfig& config, const Snapshot& snapshot) {
  Participation participation;
  if (!config.IsDifferential() || config.sampling_rate) return participation;
  // Counts the rounds of `history` that lie after `first` and up to `last`.
  const auto count = [&](const Snapshot& history, uint32_t first, uint32_t last) {
    participation.unknown_rounds_ += last - first;
    return history.WalkHistory([&](const StoredFile& /*file*/, const Commit& commit) {
      if (commit.record.round <= first) return false;
      participation.Add(config, commit.record);
      --participation.unknown_rounds_;
      return true;
    });
  };
  RETURN_IF_ERROR(count(snapshot, 0, snapshot.head.record.round));
  for (const Rollback& rollback : snapshot.head.rollbacks) {
    const Result<Snapshot> replaced = snapshot.BeforeRollback(rollback.number);
    if (!replaced.ok() && !IsLoss(replaced.status())) return replaced.status();
    RETURN_IF_ERROR(
        count(replaced.ok() ? *replaced : Snapshot(), rollback.to_round, rollback.from_round));
  }
  return participation;
}

PrivacySpent Participation::Charge(const PrivacyConfig& config, const PrivacySpent& before,
                                   const RoundRecord& record) const {
  if (config.sampling_rate) return config.Charged(before, before.rounds_charged + 1);
  uint32_t most = before.rounds_charged;
  for (const Participant& participant : record.participants) {
    const auto found = rounds_.find(participant.name);
    most = std::max(most, 1 + unknown_rounds_ + (found != rounds_.end() ? found->second : 0));
  }
  return config.Charged(before, most);
}

void Participation::Add(const PrivacyConfig& config, const RoundRecord& record) {
  if (!config.IsDifferential() || config.sampling_rate) return;
  for (const Participant& participant : record.participants) ++rounds_[participant.name];
}

}  // namespace fedpress
