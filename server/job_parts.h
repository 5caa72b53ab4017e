#ifndef FEDPRESS_SERVER_JOB_PARTS_H_
#define FEDPRESS_SERVER_JOB_PARTS_H_

#include <functional>
#include <set>

#include "server/download/encoded_model.h"
#include "server/download/patcher.h"
#include "server/job/job_config.h"
#include "server/monitor/instruments.h"
#include "server/round/lobby.h"
#include "server/store/store.h"
#include "server/traffic_meter.h"

namespace spdlog {
class logger;
}

namespace fedpress {

class SecureDesk;
class RelayDesk;

// What the thread that runs the job works with.
struct JobParts {
  const JobConfig& config;
  Store& store;
  Lobby& lobby;
  SecureDesk& secure;
  RelayDesk& relays;
  TrafficMeter& traffic;
  Instruments& instruments;
  const Patcher& patcher;
  const EncodedModel::Workshop& workshop;
  spdlog::logger& log;
  std::function<void(const std::set<uint64_t>& versions)> keep_only_uploads_to;
};

// To be called now and then during a long wait. False once the server is stopping.
using KeepWaiting = std::function<bool()>;

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_JOB_PARTS_H_
