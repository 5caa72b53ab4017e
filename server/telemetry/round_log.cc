#include "server/telemetry/round_log.h"

#include <algorithm>

#include <fmt/core.h>

#include "core/text.h"
#include "server/accounting/accountant.h"
#include "server/telemetry/self_reports.h"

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

RoundSummary RoundSummary::Of(const Commit& commit) {
  const RoundRecord& record = commit.record;
  RoundSummary summary{record.round,
                       record.participants.size(),
                       TotalExamples(record.participants, record.summed),
                       MeanMetrics(record.participants, record.summed),
                       record.traffic,
                       record.seconds,
                       record.closed_at,
                       record.failure};
  if (const std::optional<Evaluation>& evaluation = record.evaluation) {
    summary.evaluation = {evaluation->AllMetrics(),
                          MeanMetrics(evaluation->participants, evaluation->summed),
                          evaluation->server_metrics,
                          evaluation->participants.size(),
                          TotalExamples(evaluation->participants, evaluation->summed),
                          evaluation->traffic,
                          evaluation->failure,
                          evaluation->warning};
  }
  summary.secure = record.secure;
  summary.privacy = commit.privacy;
  summary.self_reported_epsilon = SelfReportedEpsilon(record);
  summary.sent_share = MeanSentShare(record.participants);
  if (commit.chain) summary.patch_sent_share = commit.chain->sent_share;
  return summary;
}

std::string DescribeEvaluation(const RoundSummary& round) {
  const RoundSummary::Evaluated& evaluation = round.evaluation.value();
  // If a command ran, it has left metrics, a failure or a warning.
  const std::string trouble = evaluation.failure + evaluation.warning;
  const bool by_command_alone = evaluation.clients == 0 && evaluation.traffic.down == 0 &&
                                !(evaluation.server_metrics.empty() && trouble.empty());
  std::string line =
      fmt::format("evaluation of round {}: {}{}", round.round,
                  by_command_alone ? "on the server" : Counted(evaluation.clients, "client"),
                  MetricsText(evaluation.metrics));
  if (evaluation.traffic.down > 0) line += "; " + HumanBytes(evaluation.traffic.down) + " down";
  if (!trouble.empty()) line += "; " + trouble;
  return line;
}

std::string DescribeRollback(const Rollback& rollback) {
  return fmt::format("rollback {}, at {}: from round {} to round {}", rollback.number, rollback.at,
                     rollback.from_round, rollback.to_round);
}

std::string DescribeWait(const LiveStatus& status) {
  if (status.rounds == 0) return "waiting for " + status.waiting_for;
  return fmt::format("{}round {} is waiting for {}", status.evaluating ? "the evaluation of " : "",
                     status.committed + (status.evaluating ? 0 : 1), status.waiting_for);
}

std::string DescribeRound(const RoundSummary& round, uint32_t rounds) {
  if (round.is_lost) return fmt::format("round {}: its record is damaged or missing", round.round);
  const Traffic& traffic = round.traffic;
  std::string line = fmt::format(
      "round {}/{}: {}{}{}; {} up, {} down", round.round, std::max(rounds, round.round),
      Counted(round.clients, "client"),
      round.privacy && round.examples == 0 ? "" : ", " + Counted(round.examples, "example"),
      MetricsText(round.metrics), HumanBytes(traffic.up), HumanBytes(traffic.down));
  if (traffic.total() > 0) {
    line += fmt::format(", compression {:.2f}x", static_cast<double>(traffic.uncompressed_total()) /
                                                     static_cast<double>(traffic.total()));
  }
  if (round.sent_share) line += fmt::format(", {:.0f}% got through", 100 * *round.sent_share);
  line += fmt::format("; {:.2f} s", round.seconds);
  if (const auto& secure = round.secure) {
    line += fmt::format("; masked in {} bits", secure->ring_bits);
    if (secure->clipped_share > 0)
      line += fmt::format(", {:.3g}% clipped", 100 * *secure->clipped_share);
  }
  if (round.privacy) line += "; epsilon " + RoundedUp(round.privacy->epsilon);
  if (round.self_reported_epsilon)
    line += "; self-reported epsilon " + RoundedUp(*round.self_reported_epsilon);
  if (!round.failure.empty()) line += "; failed, so the model is unchanged: " + round.failure;
  return line;
}

}  // namespace fedpress
