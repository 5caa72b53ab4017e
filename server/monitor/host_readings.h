#ifndef FEDPRESS_SERVER_MONITOR_HOST_READINGS_H_
#define FEDPRESS_SERVER_MONITOR_HOST_READINGS_H_

#include <string>
#include <vector>

#include "server/auth/trust.h"

namespace fedpress {

// What a monitor shows of a server beside its jobs, as of now.
struct HostReadings {
  std::vector<CertificateInForce> certificates;
  std::string reload_failure;  // Of the latest reload.
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_MONITOR_HOST_READINGS_H_
