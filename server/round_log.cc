#include "server/round_log.h"

#include <algorithm>

#include <fmt/core.h>

#include "core/text.h"

namespace fedpress {

namespace {

std::string MetricsText(const Metrics& metrics) {
  constexpr size_t kMostShown = 8;
  std::string text;
  size_t shown = 0;
  for (const auto& [name, value] : metrics) {
    if (shown++ < kMostShown) text += fmt::format(", {} {:.4g}", name, value);
  }
  return text;
}

}  // namespace

std::string DescribeEvaluation(const RoundRecord& record) {
  const Evaluation& evaluation = record.evaluation.value();
  const size_t clients = evaluation.participants.size();
  const bool by_command_alone =
      clients == 0 && !(evaluation.server_metrics.empty() && evaluation.failure.empty());
  return fmt::format("evaluation of round {}: {}{}{}{}", record.round,
                     by_command_alone
                         ? "on the server"
                         : fmt::format("{} client{}", clients, clients == 1 ? "" : "s"),
                     MetricsText(evaluation.AllMetrics()), evaluation.failure.empty() ? "" : "; ",
                     evaluation.failure);
}

std::string DescribeWait(const LiveStatus& status) {
  return fmt::format("{}round {} is waiting for {}", status.evaluating ? "the evaluation of " : "",
                     status.round, status.waiting_for);
}

std::string DescribeRound(const RoundRecord& record, uint32_t rounds) {
  const size_t clients = record.participants.size();
  std::string line = fmt::format("round {}/{}: {} client{}, {} examples", record.round,
                                 std::max(rounds, record.round), clients, clients == 1 ? "" : "s",
                                 TotalExamples(record.participants));
  line += MetricsText(MeanMetrics(record.participants));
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
