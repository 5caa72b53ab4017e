#include "server/modes/lateness_watch.h"

namespace fedpress {

std::vector<std::string> LatenessWatch::Note(const RoundRecord& record) {
  constexpr uint32_t kRoundsRemembered = 100;
  for (const Participant& participant : record.participants) streaks_.erase(participant.name);
  std::erase_if(streaks_, [&](const auto& entry) {
    return record.round - entry.second.last_round > kRoundsRemembered;
  });
  std::vector<std::string> always_late;
  for (const auto& [client, outcome, reason] : record.absences) {
    if (outcome != "late") continue;
    Streak& streak = streaks_[client];
    streak.last_round = record.round;
    if (++streak.times == kTimesBeforeWarning) always_late.push_back(client);
  }
  return always_late;
}

}  // namespace fedpress
