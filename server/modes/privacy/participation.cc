#include "server/modes/privacy/participation.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "core/errors.h"
#include "core/hash.h"
#include "server/config/privacy_account.h"

namespace fedpress {

Result<std::optional<PrivacySpent>> AccountOf(const JobConfig& config, const Snapshot* snapshot) {
  if (snapshot == nullptr) return OpenAccount(config.privacy, config.rounds);
  std::optional<PrivacySpent> account = snapshot->head.privacy;
  if (!account || config.privacy.sampling_rate) return account;
  ASSIGN_OR_RETURN(uint32_t unknown, snapshot->WalkEveryRound([](uint32_t, const RoundRecord&) {}));
  for (const Rollback& rollback : snapshot->head.rollbacks)
    unknown += rollback.was_unmasking && ChargesForUnmasking(config.privacy) ? 1 : 0;
  if (unknown > account->rounds_unknown) {
    account->rounds_unknown = unknown;
    account->next_epsilon = Settled(config.privacy, *account).next_epsilon;
  }
  return account;
}

bool Participation::IsNeeded() const {
  return config_.participation.IsOn() ||
         (config_.privacy.IsDifferential() && !config_.privacy.sampling_rate);
}

Status Participation::Recount(const Snapshot& snapshot) {
  replaced_rounds_ = ReplacedRounds(snapshot.head);
  if (!IsNeeded()) return {};
  turns_.clear();
  RETURN_IF_ERROR(snapshot.WalkEveryRound(std::bind_front(&Participation::Note, this)).status());

  std::vector<Bars::Bar> bars;
  for (const auto& [client, turns] : turns_) AddBar(client, turns, bars);
  std::erase_if(bars, [&](const Bars::Bar& bar) {
    return bar.first_round <= snapshot.head.record.round + 1;
  });
  scheduler_.Bar(list_id_ = RandomId(), bars);
  return {};
}

PrivacySpent Participation::Charge(PrivacySpent account, const RoundRecord& record) const {
  account.rounds_run = replaced_rounds_ + record.round;
  const auto has_been_in_most = [&](const Participant& participant) {
    const auto found = turns_.find(participant.name);
    const uint32_t known = found != turns_.end() ? found->second.count : 0;
    return known + account.rounds_unknown >= account.rounds_charged;
  };
  if (config_.privacy.sampling_rate || std::ranges::any_of(record.participants, has_been_in_most))
    ++account.rounds_charged;
  return Settled(config_.privacy, std::move(account));
}

void Participation::Add(const RoundRecord& record) {
  if (!IsNeeded()) return;
  Note(replaced_rounds_ + record.round, record);
  std::vector<Bars::Bar> bars;
  for (const Participant& participant : record.participants)
    AddBar(participant.name, turns_.at(participant.name), bars);
  if (!bars.empty()) scheduler_.Bar(list_id_, bars);
}

void Participation::Note(uint32_t place, const RoundRecord& record) {
  for (const Participant& participant : record.participants) {
    Turns& turns = turns_[participant.name];
    turns = {turns.count + 1, std::max(turns.last, place)};
  }
}

void Participation::AddBar(const std::string& client, const Turns& turns,
                           std::vector<Bars::Bar>& bars) const {
  const auto& [max_rounds, min_separation] = config_.participation;
  const uint32_t first_place = turns.last + min_separation;
  if (max_rounds && turns.count >= *max_rounds) {
    bars.push_back({Rests::IdOf(client), Bars::kForGood});
  } else if (min_separation > 1 && first_place > replaced_rounds_) {
    bars.push_back({Rests::IdOf(client), first_place - replaced_rounds_});
  }
}

}  // namespace fedpress
