#ifndef FEDPRESS_CORE_PAUSE_H_
#define FEDPRESS_CORE_PAUSE_H_

#include <chrono>
#include <stop_token>

#include "core/mutex.h"

namespace fedpress {

// Waits, unless told to stop first; then it returns false.
inline bool Pause(std::chrono::milliseconds duration, const std::stop_token& stop) {
  Mutex mutex;
  ConditionVariable stopped;
  const std::stop_callback wake(stop, [&] {
    const MutexLock lock(mutex);
    stopped.notify_one();
  });
  MutexLock lock(mutex);
  return !lock.Await(stopped, duration, [&] { return stop.stop_requested(); });
}

}  // namespace fedpress

#endif  // FEDPRESS_CORE_PAUSE_H_
