#ifndef FEDPRESS_SERVER_MONITOR_DASHBOARD_H_
#define FEDPRESS_SERVER_MONITOR_DASHBOARD_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "core/mutex.h"
#include "server/host/host.h"
#include "server/monitor/host_readings.h"
#include "server/monitor/job_status.h"
#include "server/monitor/layer_report.h"

namespace fedpress {

struct DashboardQuery {
  std::string job;     // Empty for the main one.
  std::string search;  // Part of a client's name, in either case.
  size_t page = 0;     // Of the clients that match.
};

// Makes the JSON that the dashboard's page shows. Thread-safe.
class Dashboard {
 public:
  // `host` must outlive this.
  explicit Dashboard(Host& host) : host_(host) {}

  Result<std::string> Data(const DashboardQuery& query, const HostReadings& readings);

 private:
  // What need not be worked out again, for one run of a job.
  struct Memo {
    JobStatus status;
    // The layers are reported anew only when the model, its codecs or the uploads' sizes change.
    std::pair<uint64_t, std::vector<uint64_t>> layers_key;
    nlohmann::ordered_json layers;
  };

  static Result<nlohmann::ordered_json> Describe(const JobView& job, Memo& memo);

  Host& host_;
  Mutex mutex_;
  std::map<std::weak_ptr<HostedJob>, Memo, std::owner_less<>> memos_ FEDPRESS_GUARDED_BY(mutex_);
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_MONITOR_DASHBOARD_H_
