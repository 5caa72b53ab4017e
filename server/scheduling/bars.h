#ifndef FEDPRESS_SERVER_SCHEDULING_BARS_H_
#define FEDPRESS_SERVER_SCHEDULING_BARS_H_

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "server/scheduling/rests.h"

namespace fedpress {

// The devices that the limits on participation keep from training, and until which round. Not
// thread-safe.
class Bars {
 public:
  static constexpr uint32_t kForGood = UINT32_MAX;

  struct Bar {
    uint64_t device = 0;  // By Rests::IdOf.
    uint32_t first_round = 0;
  };

  // A run of the bars, in the order in which they were set.
  struct Batch {
    uint64_t list_id = 0;  // Another list replaces all of this one, as after a rollback.
    std::vector<Bar> bars;
    uint64_t next = 0;  // The position after it.
    bool is_last = true;
  };

  void Add(uint64_t list_id, std::span<const Bar> bars) {
    if (list_id != list_id_) *this = {};
    list_id_ = list_id;
    order_.insert(order_.end(), bars.begin(), bars.end());
    for (const Bar& bar : bars) first_rounds_[bar.device] = bar.first_round;
  }

  // The first round in which the device may train.
  uint32_t FirstRound(std::string_view name) const {
    const auto found = order_.empty() ? first_rounds_.end() : first_rounds_.find(Rests::IdOf(name));
    return found != first_rounds_.end() ? found->second : 0;
  }

  bool empty() const { return order_.empty(); }

  // For one who has the list `list_id` up to `position`.
  Batch From(uint64_t list_id, uint64_t position, size_t most) const {
    const size_t first = list_id == list_id_ ? std::min<uint64_t>(position, order_.size()) : 0;
    const auto run = std::span(order_).subspan(first, std::min(most, order_.size() - first));
    const size_t next = first + run.size();
    return {list_id_, {run.begin(), run.end()}, next, next == order_.size()};
  }

 private:
  uint64_t list_id_ = 0;
  std::vector<Bar> order_;
  std::unordered_map<uint64_t, uint32_t> first_rounds_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_SCHEDULING_BARS_H_
