#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <string>
#include <thread>
#include <utility>

#include "cli/output.h"
#include "cli/status_views.h"
#include "core/errors.h"
#include "server/telemetry/round_log.h"

namespace fedpress::cli {
namespace {

// "[#####---------------] 5/20 running: round 6 is waiting for ..."
std::string ProgressLine(const JobStatus& status) {
  constexpr size_t kWidth = 20;
  const size_t filled = status.finished ? kWidth : kWidth * status.history.size() / status.rounds;
  const bool waits = status.live && !status.finished && !status.live->waiting_for.empty();
  return fmt::format("[{:-<{}}] {}/{} {}{}", std::string(filled, '#'), kWidth,
                     status.history.size(), status.rounds, status.State(),
                     waits ? ": " + DescribeWait(*status.live) : "");
}

// Prints the events after the first `printed`. Each round has two: its commit and its evaluation.
size_t PrintNews(const JobStatus& status, size_t printed) {
  for (size_t event = printed; event < 2 * status.history.size(); ++event) {
    const RoundSummary& round = status.history[event / 2];
    if (event % 2 == 1 && !round.evaluation) continue;
    fmt::print("{}\n",
               event % 2 == 0 ? DescribeRound(round, status.rounds) : DescribeEvaluation(round));
    printed = event + 1;
  }
  return printed;
}

}  // namespace

Status Watch(const JobConfig& config) {
  constexpr size_t kEarlierRoundsShown = 3;
  const bool is_terminal = ::isatty(STDOUT_FILENO) != 0;
  JobStatus status;
  RETURN_IF_ERROR(status.Refresh(config));
  size_t printed =
      2 * (status.history.size() - std::min(status.history.size(), kEarlierRoundsShown));
  size_t rollbacks = status.rollbacks.size();
  std::string last_line;
  while (true) {
    if (is_terminal) fmt::print("\r\033[K");
    for (; rollbacks < status.rollbacks.size(); ++rollbacks) {
      fmt::print("{}\n", DescribeRollback(status.rollbacks[rollbacks]));
      printed = std::min<size_t>(printed, 2 * status.rollbacks[rollbacks].to_round);
    }
    printed = PrintNews(status, printed);

    const std::string line = ProgressLine(status);
    if (winsize window{}; is_terminal && !status.finished) {
      ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &window);
      fmt::print("{:.{}}", line, window.ws_col > 0 ? window.ws_col - 1 : 79);  // It must not wrap.
    } else if (std::exchange(last_line, line) != line) {
      fmt::print("{}\n", line);
    }
    RETURN_IF_ERROR(FlushOutput());
    if (status.finished) return {};
    std::this_thread::sleep_for(std::chrono::milliseconds(500));
    RETURN_IF_ERROR(status.Refresh(config));
  }
}

}  // namespace fedpress::cli
