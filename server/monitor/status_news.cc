#include <algorithm>
#include <string>

#include "core/errors.h"
#include "server/monitor/status_report.h"

namespace fedpress {
namespace {

std::string ProgressLine(const JobStatus& status) {
  constexpr size_t kWidth = 20;
  const size_t filled = status.finished ? kWidth : kWidth * status.history.size() / status.rounds;
  const bool waits = status.live && !status.finished && !status.live->waiting_for.empty();
  return fmt::format("[{:-<{}}] {}/{} {}{}", std::string(filled, '#'), kWidth,
                     status.history.size(), status.rounds, status.State(),
                     waits ? ": " + DescribeWait(*status.live) : "");
}

}  // namespace

Result<StatusNews> ReportNews(const JobConfig& config, std::optional<StatusNews::Cursor> after,
                              JobStatus& status) {
  constexpr size_t kEarlierRoundsShown = 3;
  RETURN_IF_ERROR(status.Refresh(config));
  const size_t rounds = status.history.size();
  StatusNews news{
      .progress = ProgressLine(status),
      .is_over = status.finished || status.is_stopped,
      .cursor = after.value_or(StatusNews::Cursor{
          2 * (rounds - std::min(rounds, kEarlierRoundsShown)), status.rollbacks.size()})};
  auto& [events, rollbacks] = news.cursor;
  for (; rollbacks < status.rollbacks.size(); ++rollbacks) {
    news.lines += DescribeRollback(status.rollbacks[rollbacks]) + "\n";
    events = std::min<size_t>(events, 2 * status.rollbacks[rollbacks].to_round);
  }
  for (size_t event = events; event < 2 * rounds; ++event) {
    const RoundSummary& round = status.history[event / 2];
    if (event % 2 == 1 && !round.evaluation) continue;
    news.lines += event % 2 == 0 ? DescribeRound(round, status.rounds) : DescribeEvaluation(round);
    news.lines += "\n";
    events = event + 1;
  }
  return news;
}

}  // namespace fedpress
