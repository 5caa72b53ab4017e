#include "cli/serving.h"

#include <sys/resource.h>

#include <chrono>
#include <csignal>
#include <set>
#include <string>
#include <thread>

#include "cli/log.h"
#include "cli/mapping_faults.h"
#include "core/errors.h"
#include "server/rpc/process_settings.h"

namespace fedpress::cli {
namespace {

using Clock = std::chrono::steady_clock;

// How long a finished job waits for its recent clients to hear of it.
constexpr auto kFarewell = std::chrono::seconds(10);

// Every client takes a descriptor for its connection, and one for its update.
void RaiseOpenFileLimit() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

Serving::Serving(const ServeArguments& arguments)
    : exits_when_done_(arguments.exit_when_done), stop_(arguments.stop_on_eof) {
  std::signal(SIGPIPE, SIG_IGN);  // A log reader that goes away must not end the job.
  RaiseOpenFileLimit();
  TuneGrpcForServing();
}

Status Serving::Run(const JobConfig& config, const std::function<Status()>& term) {
  log_ = MakeLog(config.logs_json);
  SendGrpcMessagesTo(log_);
  ExplainMappingFaults([log = log_](const std::string& message) { log->error(message); });
  Status outcome = RunTerms(config, term);
  if (outcome.ok() || !config.logs_json) return outcome;
  log_->error(outcome.message());
  return {outcome.code(), ""};
}

Status Serving::RunTerms(const JobConfig& config, const std::function<Status()>& term) {
  if (config.monitor) {
    ASSIGN_OR_RETURN(
        monitor_, Within(Monitor::Start(*config.monitor), "{}", config.where.at("server.monitor")));
    log_->info("the monitor is at http://{}/", monitor_->address().ToString());
  }
  for (std::set<std::string> logged; !stop_.requested();
       std::this_thread::sleep_for(std::chrono::milliseconds(250))) {
    const Clock::time_point began = Clock::now();
    Status ended = term();
    if (ended.code() != StatusCode::kUnavailable) return ended;
    if (monitor_) monitor_->ShowNothing("standing by: " + ended.message());
    if (Clock::now() - began > kFarewell / 2) logged.clear();
    if (logged.insert(ended.message()).second) log_->info("standing by: {}", ended.message());
  }
  return {};
}

Status Serving::Serve(const Server& server, const std::function<Status()>& check_term) {
  stop_.AllowDraining();
  for (Clock::time_point last_busy = Clock::now(); !stop_.requested();
       std::this_thread::sleep_for(std::chrono::milliseconds(20))) {
    RETURN_IF_ERROR(server.damage());
    RETURN_IF_ERROR(check_term());
    if (!exits_when_done_ || !server.finished()) {
      last_busy = Clock::now();
    } else if (server.EveryoneKnowsOfFinish() || Clock::now() - last_busy > kFarewell) {
      return {};
    }
  }
  log_->info("stopping");
  return {};
}

}  // namespace fedpress::cli
