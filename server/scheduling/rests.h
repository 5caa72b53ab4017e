#ifndef FEDPRESS_SERVER_SCHEDULING_RESTS_H_
#define FEDPRESS_SERVER_SCHEDULING_RESTS_H_

#include <cstdint>
#include <deque>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "core/hash.h"
#include "server/system/clock.h"

namespace fedpress {

// The devices that have trained within selection.min_gap, and until when each must rest. Memory
// follows the updates in one gap. Not thread-safe.
class Rests {
 public:
  struct Rest {
    uint64_t device = 0;
    Time until;
  };

  // A run of the rests, in the order in which they were added.
  struct Batch {
    std::vector<Rest> rests;
    uint64_t next = 0;  // The position after it.
    bool is_last = true;
  };

  // A root and its relays must agree on this.
  static uint64_t IdOf(std::string_view name) { return Hash64(name); }

  // Best added in the order in which they end.
  void Add(std::span<const Rest> rests);
  void DropEnded(Time now);

  Time Until(std::string_view name) const;  // Long ago, for a device that has no rest.
  size_t size() const { return until_.size(); }

  // Positions count all that were ever added.
  Batch From(uint64_t position, size_t most) const;

 private:
  std::deque<Rest> order_;
  uint64_t dropped_ = 0;
  std::unordered_map<uint64_t, Time> until_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_SCHEDULING_RESTS_H_
