#ifndef FEDPRESS_SERVER_AGGREGATION_PRELUDE_CACHE_H_
#define FEDPRESS_SERVER_AGGREGATION_PRELUDE_CACHE_H_

#include <cstdint>
#include <functional>
#include <iterator>
#include <map>
#include <utility>

#include "compression/codecs/low_rank.h"
#include "core/errors.h"
#include "core/mutex.h"

namespace fedpress {

// The decoded preludes of the tensors that a fold is at. Its memory is fixed, so those of a large
// cohort's last members are decoded again for each chunk. Thread-safe.
class PreludeCache {
 public:
  // `tensor` grows along an update.
  Result<Prelude> Get(uint64_t tensor, const void* update,
                      const std::function<Result<Prelude>()>& read) {
    const Key key(tensor, reinterpret_cast<uintptr_t>(update));
    {
      const MutexLock lock(mutex_);
      if (const auto found = preludes_.find(key); found != preludes_.end()) return found->second;
    }
    ASSIGN_OR_RETURN(Prelude prelude, read());
    const MutexLock lock(mutex_);
    // Room is made only at the cost of other tensors, and first of those that the fold has passed.
    while (bytes_ + prelude.memory_bytes() > kMostBytes && !preludes_.empty()) {
      auto victim = preludes_.begin();
      if (victim->first.first >= tensor) victim = std::prev(preludes_.end());
      if (victim->first.first == tensor) return prelude;
      bytes_ -= victim->second.memory_bytes();
      preludes_.erase(victim);
    }
    if (preludes_.emplace(key, prelude).second) bytes_ += prelude.memory_bytes();
    return prelude;
  }

 private:
  static constexpr size_t kMostBytes = 128 << 20;
  using Key = std::pair<uint64_t, uintptr_t>;

  Mutex mutex_;
  std::map<Key, Prelude> preludes_ FEDPRESS_GUARDED_BY(mutex_);
  size_t bytes_ FEDPRESS_GUARDED_BY(mutex_) = 0;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_AGGREGATION_PRELUDE_CACHE_H_
