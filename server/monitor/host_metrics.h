// A server's metrics, in Prometheus's text format.

#ifndef FEDPRESS_SERVER_MONITOR_HOST_METRICS_H_
#define FEDPRESS_SERVER_MONITOR_HOST_METRICS_H_

#include <string>

#include "server/host/host.h"
#include "server/monitor/host_readings.h"

namespace fedpress {

// The server's metrics and those of all its jobs. The main job's have no label for the job, so that
// queries written for a server with one job go on working.
std::string ExposeMetrics(Host& host, const HostReadings& readings);

// The one metric that a process has even while it has no job.
std::string ExposeLeadership(bool leads);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_MONITOR_HOST_METRICS_H_
