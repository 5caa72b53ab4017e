// fedpress serve

#include <sys/resource.h>

#include <chrono>
#include <csignal>
#include <thread>

#include <spdlog/logger.h>

#include "cli/commands.h"
#include "cli/log.h"
#include "cli/stop_signals.h"
#include "core/errors.h"
#include "server/server.h"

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

Status Serve(JobConfig config, const ServeArguments& arguments,
             const std::shared_ptr<spdlog::logger>& log, StopSignals& stop) {
  RaiseOpenFileLimit();
  Server::AdoptProcess(log);
  ASSIGN_OR_RETURN(const std::unique_ptr<Server> server, Server::Start(std::move(config), log));

  stop.AllowDraining();
  Clock::time_point last_busy = Clock::now();
  for (; !stop.requested(); std::this_thread::sleep_for(std::chrono::milliseconds(20))) {
    if (!arguments.exit_when_done || !server->finished()) {
      last_busy = Clock::now();
    } else if (server->EveryoneKnowsOfFinish() || Clock::now() - last_busy > kFarewell) {
      return {};
    }
  }
  log->info("stopping");
  return {};
}

}  // namespace

Status Run(const ServeArguments& arguments) {
  StopSignals stop(arguments.stop_on_eof);
  std::signal(SIGPIPE, SIG_IGN);  // A log reader that goes away must not end the job.
  ASSIGN_OR_RETURN(const JobConfig config, arguments.ReadJob());
  const std::shared_ptr<spdlog::logger> log = MakeLog(config.logs_json);
  Status outcome =
      arguments.check ? Server::Check(config, *log) : Serve(config, arguments, log, stop);
  if (outcome.ok() && arguments.check) fmt::print("{} is ready to serve.\n", arguments.job_file);
  if (outcome.ok() || !config.logs_json) return outcome;
  log->error(outcome.message());
  return {outcome.code(), ""};
}

}  // namespace fedpress::cli
