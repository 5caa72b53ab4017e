#include "server/round_log.h"

#include <fmt/core.h>

#include "core/text.h"

namespace fedpress {

std::string DescribeRound(const RoundRecord& record, uint32_t rounds) {
  constexpr size_t kMaxMetricsShown = 8;
  const size_t clients = record.participants.size();
  std::string line = fmt::format("round {}/{}: {} client{}, {} examples", record.round, rounds,
                                 clients, clients == 1 ? "" : "s", record.Examples());
  size_t shown = 0;
  for (const auto& [name, value] : record.Metrics()) {
    if (shown++ < kMaxMetricsShown) line += fmt::format(", {} {:.4g}", name, value);
  }
  const Traffic& traffic = record.traffic;
  line += fmt::format("; {} up, {} down", HumanBytes(traffic.up), HumanBytes(traffic.down));
  if (traffic.total() > 0) {
    line += fmt::format(", compression {:.2f}x", static_cast<double>(traffic.uncompressed_total()) /
                                                     static_cast<double>(traffic.total()));
  }
  line += fmt::format("; {:.2f} s", record.seconds);
  if (!record.failure.empty()) line += "; failed, so the model is unchanged: " + record.failure;
  return line;
}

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
