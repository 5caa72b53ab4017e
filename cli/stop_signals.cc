#include "cli/stop_signals.h"

#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <thread>

namespace fedpress::cli {

StopSignals::StopSignals(bool also_on_eof) {
  static constexpr timespec kLongestDrain{.tv_sec = 8};
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGHUP);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::thread([signals, state = state_] {
    int signal = 0;
    while (::sigwait(&signals, &signal) == 0 && signal == SIGHUP) state->Raise(state->wants_reload);
    state->Raise(state->requested);
    if (state->may_drain) ::nanosleep(&kLongestDrain, nullptr);
    std::_Exit(0);
  }).detach();
  if (!also_on_eof) return;
  std::thread([] {
    for (char ignored = 0; TEMP_FAILURE_RETRY(::read(STDIN_FILENO, &ignored, 1)) > 0;) {
    }
    ::kill(::getpid(), SIGTERM);
  }).detach();
}

}  // namespace fedpress::cli
