#ifndef FEDPRESS_SERVER_TRANSPORT_RATE_LIMITER_H_
#define FEDPRESS_SERVER_TRANSPORT_RATE_LIMITER_H_

#include <algorithm>
#include <chrono>
#include <string>
#include <unordered_map>

#include "core/mutex.h"
#include "server/system/clock.h"

namespace fedpress {

// A token bucket for each name, which holds two seconds' worth. Thread-safe.
class RateLimiter {
 public:
  bool Allow(const std::string& name, Time now, size_t per_second) {
    const Time::duration cost = Time::duration(std::chrono::seconds(1)) / per_second;
    const MutexLock lock(mutex_);
    if (now > next_sweep_) {
      std::erase_if(full_at_, [now](const auto& entry) { return entry.second <= now; });
      next_sweep_ = now + kBurst;
    }
    Time& full_at = full_at_[name];
    const Time later = std::max(full_at, now) + cost;
    if (later > now + kBurst) return false;
    full_at = later;
    return true;
  }

 private:
  static constexpr Time::duration kBurst = std::chrono::seconds(2);

  Mutex mutex_;
  std::unordered_map<std::string, Time> full_at_ FEDPRESS_GUARDED_BY(mutex_);
  Time next_sweep_ FEDPRESS_GUARDED_BY(mutex_);
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSPORT_RATE_LIMITER_H_
