#ifndef FEDPRESS_CLI_STOP_SIGNALS_H_
#define FEDPRESS_CLI_STOP_SIGNALS_H_

#include <atomic>
#include <chrono>
#include <memory>

#include "core/mutex.h"

namespace fedpress::cli {

// Turns SIGINT and SIGTERM into a request to stop, and ends the process with 0 if that takes too
// long. The state folder is whole at every moment, so this loses nothing. SIGHUP asks for a reload.
class StopSignals {
 public:
  // Must come before the first other thread, since threads inherit the signal mask.
  explicit StopSignals(bool also_on_eof);

  // Until this is called, a signal ends the process at once.
  void AllowDraining() { state_->may_drain = true; }
  bool requested() const { return state_->requested; }

  // Whether SIGHUP has come since the last call.
  bool TakeReload() { return state_->wants_reload.exchange(false); }

  // Returns early once a signal has come.
  void Sleep(std::chrono::milliseconds longest) {
    MutexLock lock(state_->mutex);
    lock.Await(state_->signalled, longest, [this] { return requested() || state_->wants_reload; });
  }

 private:
  struct State {
    void Raise(std::atomic<bool>& flag) {
      const MutexLock lock(mutex);
      flag = true;
      signalled.notify_one();
    }

    Mutex mutex;
    ConditionVariable signalled;
    std::atomic<bool> may_drain = false;
    std::atomic<bool> requested = false;
    std::atomic<bool> wants_reload = false;
  };
  std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace fedpress::cli

#endif  // FEDPRESS_CLI_STOP_SIGNALS_H_
