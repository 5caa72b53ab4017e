#ifndef FEDPRESS_SERVER_SCHEDULING_LONG_POLLS_H_
#define FEDPRESS_SERVER_SCHEDULING_LONG_POLLS_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <list>
#include <stop_token>
#include <utility>

#include "core/mutex.h"
#include "server/scheduling/round.h"

namespace fedpress {

// Long polls that wait for anything to change. Thread-safe.
class LongPolls {
 public:
  // To be read before, or along with, the state that a poll has seen.
  uint64_t generation() const { return generation_; }

  // Calls `wake` once: when the generation is no longer `seen`, the time is up, or the caller has
  // left. It runs under a lock, so it must only hand on.
  void Hold(uint64_t seen, Time until, std::stop_token abandoned, std::function<void()> wake) {
    const MutexLock lock(mutex_);
    if (seen != generation_ || dismissed_) return wake();
    polls_.push_back({until, std::move(abandoned), std::move(wake)});
  }

  void WakeAll() {
    const MutexLock lock(mutex_);
    ++generation_;
    for (const Poll& poll : std::exchange(polls_, {})) poll.wake();
  }

  void Tick(Time now) {
    const MutexLock lock(mutex_);
    polls_.remove_if([now](const Poll& poll) {
      const bool is_due = now >= poll.until || poll.abandoned.stop_requested();
      if (is_due) poll.wake();
      return is_due;
    });
  }

  // From now on no poll waits.
  void Dismiss() {
    dismissed_ = true;
    WakeAll();
  }
  bool dismissed() const { return dismissed_; }

 private:
  struct Poll {
    Time until;
    std::stop_token abandoned;
    std::function<void()> wake;
  };

  Mutex mutex_;
  std::list<Poll> polls_ FEDPRESS_GUARDED_BY(mutex_);
  std::atomic<uint64_t> generation_ = 0;
  std::atomic<bool> dismissed_ = false;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_SCHEDULING_LONG_POLLS_H_
