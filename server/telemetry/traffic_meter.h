#ifndef FEDPRESS_SERVER_TELEMETRY_TRAFFIC_METER_H_
#define FEDPRESS_SERVER_TELEMETRY_TRAFFIC_METER_H_

#include "core/mutex.h"
#include "server/storage/records.h"

namespace fedpress {

// The traffic since the last commit. Thread-safe.
class TrafficMeter {
 public:
  void Count(const Traffic& more) {
    const MutexLock lock(mutex_);
    traffic_ += more;
  }

  // For what Read gave, once it is in a commit.
  void Deduct(const Traffic& recorded) {
    Count({-recorded.up, -recorded.down, -recorded.uncompressed_up, -recorded.uncompressed_down});
  }

  Traffic Read() {
    const MutexLock lock(mutex_);
    return traffic_;
  }

 private:
  Mutex mutex_;
  Traffic traffic_ FEDPRESS_GUARDED_BY(mutex_);
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TELEMETRY_TRAFFIC_METER_H_
