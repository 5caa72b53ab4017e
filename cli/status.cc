// fedpress status, and fedpress privacy

#include <sys/ioctl.h>
#include <unistd.h>

#include <chrono>
#include <functional>
#include <thread>
#include <utility>

#include "cli/admin_connection.h"
#include "cli/output.h"
#include "core/errors.h"
#include "server/monitor/status_report.h"

namespace fedpress::cli {
namespace {

using Cursor = std::optional<StatusNews::Cursor>;

// Prints each round as it comes, over a progress bar, until the job is finished.
Status Watch(const std::function<Result<StatusNews>(Cursor)>& news_after) {
  const bool is_terminal = ::isatty(STDOUT_FILENO) != 0;
  std::string last_progress;
  for (Cursor cursor;; std::this_thread::sleep_for(std::chrono::milliseconds(500))) {
    ASSIGN_OR_RETURN(const StatusNews news, news_after(cursor));
    cursor = news.cursor;
    fmt::print("{}{}", is_terminal ? "\r\033[K" : "", news.lines);
    if (winsize window{}; is_terminal && !news.is_over) {
      ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &window);
      // It must not wrap.
      fmt::print("{:.{}}", news.progress, window.ws_col > 0 ? window.ws_col - 1 : 79);
    } else if (std::exchange(last_progress, news.progress) != news.progress) {
      fmt::print("{}\n", news.progress);
    }
    RETURN_IF_ERROR(FlushOutput());
    if (news.is_over) return {};
  }
}

// Once it has begun, a watch outlasts a restart or a failover.
Result<StatusNews> AskForNews(AdminConnection& server, Cursor after) {
  v1::HostRequest request;
  v1::HostRequest::Watch& watch = *request.mutable_watch();
  if (after) {
    watch.mutable_after()->set_events(after->events);
    watch.mutable_after()->set_rollbacks(after->rollbacks);
  }
  const Result<v1::HostResponse> response = server.Call(request);
  if (after && response.status().code() == StatusCode::kUnavailable)
    return StatusNews{.progress = "the server does not answer", .cursor = *after};
  RETURN_IF_ERROR(response.status());
  const v1::News& news = response->news();
  return StatusNews{news.lines(),
                    news.progress(),
                    news.is_over(),
                    {news.cursor().events(), news.cursor().rollbacks()}};
}

Status AskServer(const StatusArguments& arguments, const StatusQuery& query) {
  if (!arguments.settings.empty()) Warn("--set applies only to a job file, and is ignored");
  ASSIGN_OR_RETURN(AdminConnection server, AdminConnection::Open(arguments));
  if (arguments.watch) return Watch([&](Cursor after) { return AskForNews(server, after); });
  v1::HostRequest request;
  request.mutable_status()->set_format(static_cast<v1::HostRequest::Status::Format>(query.format));
  request.mutable_status()->set_is_about_privacy(query.is_about_privacy);
  if (query.round) request.mutable_status()->set_round(*query.round);
  ASSIGN_OR_RETURN(const v1::HostResponse response, server.Call(request));
  return server.Fetch(response.parcel(), [](std::string_view part) {
    fmt::print("{}", part);
    return Status();
  });
}

}  // namespace

Status Run(const StatusArguments& arguments) {
  using enum StatusQuery::Format;
  StatusQuery query{arguments.json ? kJson : kText, arguments.round, arguments.is_about_privacy};
  if (arguments.csv) query.format = kCsv;
  ASSIGN_OR_RETURN(const bool is_remote, IsCredentialsFile(arguments.job_file));
  if (is_remote) return AskServer(arguments, query);

  ASSIGN_OR_RETURN(const JobConfig config, arguments.ReadChosenJob());
  JobStatus status;
  if (arguments.watch)
    return Watch([&](Cursor after) { return ReportNews(config, after, status); });
  ASSIGN_OR_RETURN(const StatusReport report, ReportStatus(config, query, status));
  for (const std::string& warning : report.warnings) Warn(warning);
  fmt::print("{}", report.text);
  return {};
}

}  // namespace fedpress::cli
