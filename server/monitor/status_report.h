// What `fedpress status` prints, made where the state folder is.

#ifndef FEDPRESS_SERVER_MONITOR_STATUS_REPORT_H_
#define FEDPRESS_SERVER_MONITOR_STATUS_REPORT_H_

#include <iterator>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <fmt/format.h>

#include "server/monitor/job_status.h"

namespace fedpress {

struct StatusQuery {
  enum class Format : uint8_t { kText, kJson, kCsv };

  Format format = Format::kText;
  std::optional<uint32_t> round;  // Who took part in it, in place of the job's state.
  bool is_about_privacy = false;  // What `fedpress privacy` prints, in place of either.
};

struct StatusReport {
  template <typename... Args>
  void Print(fmt::format_string<Args...> format, Args&&... args) {
    fmt::format_to(std::back_inserter(text), format, std::forward<Args>(args)...);
  }

  std::string text;
  std::vector<std::string> warnings;
};

// What has happened since `cursor`, for whoever follows a job.
struct StatusNews {
  struct Cursor {
    size_t events = 0;  // Each round has two: its commit and its evaluation.
    size_t rollbacks = 0;
  };

  std::string lines;
  std::string progress;  // "[#####---------------] 5/20 running: round 6 is waiting for ..."
  bool is_over = false;
  Cursor cursor;
};

// These read the state folder. A `status` that is kept between calls spares reading it all again.
Result<StatusReport> ReportStatus(const JobConfig& config, const StatusQuery& query,
                                  JobStatus& status);
Result<StatusNews> ReportNews(const JobConfig& config, std::optional<StatusNews::Cursor> after,
                              JobStatus& status);

Result<StatusReport> ReportPrivacy(const JobConfig& config, bool as_json);

// RFC 4180, with a row for each round. No cell can be taken for a formula. It warns of metrics that
// are too many and too rare to get a column.
void PrintCsv(const JobStatus& status, StatusReport& out);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_MONITOR_STATUS_REPORT_H_
