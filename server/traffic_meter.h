#ifndef FEDPRESS_SERVER_TRAFFIC_METER_H_
#define FEDPRESS_SERVER_TRAFFIC_METER_H_

#include <mutex>

#include "server/store/records.h"

namespace fedpress {

// The traffic since the last commit. Thread-safe.
class TrafficMeter {
 public:
  void Count(const Traffic& more) { Add(more, 1); }

  // For what Read gave, once it is in a commit.
  void Deduct(const Traffic& recorded) { Add(recorded, static_cast<uint64_t>(-1)); }

  Traffic Read() {
    const std::lock_guard lock(mutex_);
    return traffic_;
  }

 private:
  void Add(const Traffic& more, uint64_t sign) {
    const std::lock_guard lock(mutex_);
    traffic_.up += sign * more.up;
    traffic_.down += sign * more.down;
    traffic_.uncompressed_up += sign * more.uncompressed_up;
    traffic_.uncompressed_down += sign * more.uncompressed_down;
  }

  std::mutex mutex_;
  Traffic traffic_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRAFFIC_METER_H_
