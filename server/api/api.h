#ifndef FEDPRESS_SERVER_API_API_H_
#define FEDPRESS_SERVER_API_API_H_

#include <string>

#include "server/api/admin_api.h"
#include "server/api/client_api.h"
#include "server/api/publish_api.h"
#include "server/api/relay_api.h"
#include "server/api/upload_gate.h"

namespace fedpress {

// All that a transport needs of a job. Its handlers only translate, since this does the work.
struct Api {
  ClientApi& clients;
  PublishApi& published;
  UploadGate& uploads;
  RelayApi& relays;
  AdminApi& admins;
  Executor& executor;  // For the calls that may wait for the disk.
  Telemetry& telemetry;
  const JobConfig& config;
  std::string admin_secret;  // What makes a caller an admin without TLS.
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_API_API_H_
