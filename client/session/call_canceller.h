#ifndef FEDPRESS_CLIENT_SESSION_CALL_CANCELLER_H_
#define FEDPRESS_CLIENT_SESSION_CALL_CANCELLER_H_

#include <algorithm>
#include <stop_token>

#include "core/mutex.h"
#include "core/pause.h"
#include "core/thread.h"
#include "fedpress/client.h"

namespace fedpress::internal {

inline StatusCode CodeOf(const Status& status) { return status.code(); }
template <typename T>
StatusCode CodeOf(const Result<T>& result) {
  return result.status().code();
}

// The three ways in which a call ends early: the client is cancelled, the call is interrupted, or
// its time is up. Thread-safe.
class CallCanceller {
 public:
  void Cancel() { cancel_.request_stop(); }
  std::stop_token cancellation() const { return cancel_.get_token(); }

  void Interrupt() {
    const MutexLock lock(mutex_);
    current_call_.request_stop();
  }

  // Runs call(stop). If the timeout ends it, its kCancelled becomes kDeadlineExceeded.
  template <typename Call>
  auto Run(Timeout timeout, Call call) -> decltype(call(cancellation())) {
    std::stop_source stop = BeginCall();
    const std::stop_callback on_cancel(cancellation(), [&] { stop.request_stop(); });
    if (!timeout) return call(stop.get_token());

    bool time_is_up = false;
    Thread timer([&](const std::stop_token& done) {
      const auto limit = std::min<std::chrono::milliseconds>(*timeout, std::chrono::years(10));
      time_is_up = Pause(limit, done) && stop.request_stop();
    });
    auto outcome = call(stop.get_token());
    timer = {};
    if (!time_is_up || CodeOf(outcome) != StatusCode::kCancelled) return outcome;
    return Status(StatusCode::kDeadlineExceeded,
                  "the call's time of " + std::to_string(timeout->count()) + " ms is up");
  }

 private:
  std::stop_source BeginCall() {
    const MutexLock lock(mutex_);
    return current_call_ = std::stop_source();
  }

  std::stop_source cancel_;
  Mutex mutex_;
  std::stop_source current_call_ FEDPRESS_GUARDED_BY(mutex_);
};

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_SESSION_CALL_CANCELLER_H_
