#include "cli/serving.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <set>
#include <string>
#include <thread>
#include <utility>

#include "cli/log.h"
#include "cli/mapping_faults.h"
#include "core/errors.h"
#include "server/transport/grpc/process_settings.h"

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

// Only SIGINT and SIGTERM are requests to stop. A terminal that closes, a log's reader that goes
// away or its rotation must not end the job, and a limit on the size of files is just a full disk.
void IgnoreMishaps() {
  for (const int signal : {SIGHUP, SIGPIPE, SIGUSR1, SIGUSR2, SIGXFSZ})
    std::signal(signal, SIG_IGN);
  // If the parent left this one ignored, a command's exit status would be lost.
  std::signal(SIGCHLD, SIG_DFL);
}

// A file or socket would otherwise get the number of a stream that is closed, and with it the log.
void FillClosedStreams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(stream, F_GETFD) < 0) ::open("/dev/null", O_RDWR);  // It gets the lowest number.
  }
}

// As a container's first process, the server inherits whatever its commands leave behind. The
// kernel gives those to the main thread, while a command belongs to the thread that waits for it.
void ReapOrphans() {
  while (::waitpid(-1, nullptr, WNOHANG | __WNOTHREAD) > 0) {
  }
}

}  // namespace

Serving::Serving(const ServeArguments& arguments)
    : exits_when_done_(arguments.exit_when_done), stop_(arguments.stop_on_eof) {
  IgnoreMishaps();
  FillClosedStreams();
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
  pools_ = std::make_unique<ThreadPools>(config.threads);
  if (config.monitor) {
    ASSIGN_OR_RETURN(
        monitor_, Within(Monitor::Start(*config.monitor), "{}", config.where.at("server.monitor")));
    log_->info("the monitor is at http://{}/", monitor_->address().ToString());
  }
  for (std::set<std::string> logged; !stop_.requested();
       std::this_thread::sleep_for(std::chrono::milliseconds(250))) {
    ReapOrphans();
    Status ended = term();
    if (ended.code() != StatusCode::kUnavailable) return ended;
    if (monitor_) monitor_->ShowNothing("standing by: " + ended.message());
    if (std::exchange(has_served_, false)) logged.clear();
    if (logged.insert(ended.message()).second) log_->info("standing by: {}", ended.message());
  }
  return {};
}

Status Serving::Serve(Server& server, const std::function<Status()>& check_term) {
  stop_.AllowDraining();
  has_served_ = true;
  // Whoever has asked it to exit when done is waiting for that.
  const std::chrono::milliseconds pause(exits_when_done_ ? 20 : 200);
  for (Clock::time_point last_busy = Clock::now(); !stop_.requested(); stop_.Sleep(pause)) {
    RETURN_IF_ERROR(server.CloseDamagedJobs());
    if (stop_.TakeReload()) server.ReloadOnSignal();
    ReapOrphans();
    RETURN_IF_ERROR(check_term());
    if (!exits_when_done_ || !server.host().IsFinished()) {
      last_busy = Clock::now();
    } else if (server.host().EveryoneKnowsOfFinish() || Clock::now() - last_busy > kFarewell) {
      return server.host().CheckNoneHasFailed();
    }
  }
  log_->info("stopping");
  return {};
}

}  // namespace fedpress::cli
