#ifndef FEDPRESS_CORE_PAUSE_H_
#define FEDPRESS_CORE_PAUSE_H_

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <stop_token>

namespace fedpress {

// Waits, unless told to stop first; then it returns false.
inline bool Pause(std::chrono::milliseconds duration, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, duration, [] { return false; });
  return !stop.stop_requested();
}

}  // namespace fedpress

#endif  // FEDPRESS_CORE_PAUSE_H_
