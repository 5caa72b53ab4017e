#ifndef FEDPRESS_SERVER_MONITOR_DASHBOARD_H_
#define FEDPRESS_SERVER_MONITOR_DASHBOARD_H_

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "core/mutex.h"
#include "server/api/job_view.h"
#include "server/monitor/job_status.h"
#include "server/monitor/layer_report.h"

namespace fedpress {

// Makes the JSON that the dashboard's page shows. Thread-safe.
class Dashboard {
 public:
  // `job` must outlive this.
  explicit Dashboard(const JobView& job) : job_(job) {}

  Result<std::string> Data();

 private:
  const JobView& job_;
  Mutex mutex_;
  JobStatus status_ FEDPRESS_GUARDED_BY(mutex_);
  // The layers are reported anew only when the model, its codecs or the uploads' sizes change.
  std::pair<uint64_t, std::vector<uint64_t>> layers_key_ FEDPRESS_GUARDED_BY(mutex_);
  nlohmann::ordered_json layers_ FEDPRESS_GUARDED_BY(mutex_);
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_MONITOR_DASHBOARD_H_
