#ifndef FEDPRESS_CLI_SERVING_H_
#define FEDPRESS_CLI_SERVING_H_

#include <functional>
#include <memory>

#include "cli/commands.h"
#include "cli/stop_signals.h"
#include "server/host/thread_pools.h"
#include "server/monitor/monitor.h"
#include "server/process/server.h"

namespace fedpress::cli {

// The life of a process that serves: its log, its monitor and its signals, around one term after
// another. A single server has one term. A leader's ends with its lease, and a relay's when the
// root has other settings.
class Serving {
 public:
  // Must come before the first other thread. The main thread must make all calls.
  explicit Serving(const ServeArguments& arguments);

  // Runs `term` until it ends with the process, or fails with anything but kUnavailable.
  Status Run(const JobConfig& config, const std::function<Status()>& term);

  // For a term. Returns when the process is to end, or with the failure of `check_term`.
  Status Serve(Server& server, const std::function<Status()>& check_term);

  const std::shared_ptr<spdlog::logger>& log() const { return log_; }
  ServerResources resources() const { return {log_, *pools_, monitor_.get()}; }

 private:
  Status RunTerms(const JobConfig& config, const std::function<Status()>& term);

  const bool exits_when_done_;
  bool has_served_ = false;  // In this term.
  StopSignals stop_;
  std::shared_ptr<spdlog::logger> log_;
  std::unique_ptr<ThreadPools> pools_;
  std::unique_ptr<Monitor> monitor_;
};

}  // namespace fedpress::cli

#endif  // FEDPRESS_CLI_SERVING_H_
