// The forms of `fedpress status` that have a file of their own.

#ifndef FEDPRESS_CLI_STATUS_VIEWS_H_
#define FEDPRESS_CLI_STATUS_VIEWS_H_

#include "server/monitor/job_status.h"

namespace fedpress::cli {

// RFC 4180, with a row for each round. No cell can be taken for a formula. It warns on standard
// error of metrics that are too many and too rare to get a column.
void PrintCsv(const JobStatus& status);

// Prints each round as it comes, over a progress bar, until the job is finished.
Status Watch(const JobConfig& config);

}  // namespace fedpress::cli

#endif  // FEDPRESS_CLI_STATUS_VIEWS_H_
