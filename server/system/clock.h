#ifndef FEDPRESS_SERVER_SYSTEM_CLOCK_H_
#define FEDPRESS_SERVER_SYSTEM_CLOCK_H_

#include <chrono>
#include <condition_variable>
#include <functional>
#include <utility>

#include "core/mutex.h"

namespace fedpress {

using Time = std::chrono::steady_clock::time_point;
using Milliseconds = std::chrono::milliseconds;

// How often a loop that waits looks at its deadlines.
inline constexpr Milliseconds kTick(50);

inline double Seconds(Time::duration span) { return std::chrono::duration<double>(span).count(); }

// A job's only source of time, and its only way to let time pass. Thread-safe.
class Clock {
 public:
  virtual ~Clock() = default;

  virtual Time Now() const = 0;

  // For the one thread that runs the job's loop. It returns early if Wake() has been called since
  // it last returned.
  virtual void Sleep(Milliseconds longest) = 0;
  virtual void Wake() = 0;

  // For any other thread: waits for `is_met`, and returns whether it is true.
  virtual bool Await(MutexLock& lock, std::condition_variable& changed, Milliseconds longest,
                     const std::function<bool()>& is_met) {
    return lock.Await(changed, longest, std::cref(is_met));
  }
};

class SystemClock final : public Clock {
 public:
  Time Now() const override { return std::chrono::steady_clock::now(); }

  void Sleep(Milliseconds longest) override {
    MutexLock lock(mutex_);
    lock.Await(woken_, longest,
               [this]() FEDPRESS_REQUIRES(mutex_) { return std::exchange(is_woken_, false); });
  }

  void Wake() override {
    const MutexLock lock(mutex_);
    is_woken_ = true;
    woken_.notify_one();
  }

 private:
  Mutex mutex_;
  std::condition_variable woken_;
  bool is_woken_ FEDPRESS_GUARDED_BY(mutex_) = false;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_SYSTEM_CLOCK_H_
