#ifndef FEDPRESS_SERVER_SCHEDULING_APPOINTMENTS_H_
#define FEDPRESS_SERVER_SCHEDULING_APPOINTMENTS_H_

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "server/system/clock.h"

namespace fedpress {

// When each sleeping device is due, so that one which asks early gains nothing by it. Devices are
// known by a hash of their name. It takes 8 MiB at most, and beyond about a million devices forgets
// first those that have never come early. Not thread-safe.
class Appointments {
 public:
  // No time may lie before `epoch`.
  explicit Appointments(Time epoch) : epoch_(epoch) {}

  std::optional<Time> Find(uint64_t device) const;
  void Set(uint64_t device, Time at, Time now);
  void NoteEarly(uint64_t device);
  void Erase(uint64_t device);

 private:
  struct Entry {
    uint64_t tag : 23 = 0;  // Of the device, and never 0 in an entry that is in use.
    uint64_t came_early : 1 = 0;
    uint64_t at_ms : 40 = 0;  // Since the epoch: enough for 34 years.
  };
  using Bucket = std::array<Entry, 8>;
  using Page = std::array<Bucket, 64>;
  static constexpr size_t kPages = 2048;

  Entry* EntryOf(uint64_t device) const;

  Time epoch_;
  std::vector<std::unique_ptr<Page>> pages_;  // Each is made at its first use.
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_SCHEDULING_APPOINTMENTS_H_
