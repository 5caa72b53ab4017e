#ifndef FEDPRESS_SERVER_MONITOR_METRIC_TALLY_H_
#define FEDPRESS_SERVER_MONITOR_METRIC_TALLY_H_

#include <algorithm>
#include <cstddef>
#include <functional>
#include <map>
#include <string_view>
#include <vector>

#include "server/storage/records.h"

namespace fedpress {

// How many rounds have each metric. Clients choose the names, and may have new ones in every round,
// so whatever shows metrics side by side must choose among them.
class MetricTally {
 public:
  struct Entry {
    std::string_view name;
    size_t count = 0;
  };

  // `metrics` must outlive this, and what it returns.
  void Add(const Metrics& metrics) {
    for (const auto& [name, value] : metrics) ++counts_[name];
  }

  // The commonest first, and then by name.
  std::vector<Entry> Ranked() const {
    std::vector<Entry> entries;
    entries.reserve(counts_.size());
    for (const auto& [name, count] : counts_) entries.push_back({name, count});
    std::ranges::stable_sort(entries, std::greater(), &Entry::count);
    return entries;
  }

 private:
  std::map<std::string_view, size_t> counts_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_MONITOR_METRIC_TALLY_H_
