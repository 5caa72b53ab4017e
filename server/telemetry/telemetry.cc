#include "server/telemetry/telemetry.h"

#include <algorithm>

namespace fedpress {

void Telemetry::NoteRefusal(Refusal refusal) {
  instruments_.CountRefusal(refusal.reason, refusal.why);
  refusal.at = std::time(nullptr);
  const MutexLock lock(mutex_);
  const auto repeated = std::ranges::find_if(refusals_, [&](const Refusal& earlier) {
    return earlier.who == refusal.who && earlier.why == refusal.why;
  });
  if (repeated != refusals_.end()) {
    refusal.times += repeated->times;
    refusals_.erase(repeated);
  }
  refusals_.push_front(std::move(refusal));
  if (refusals_.size() > kRefusalsKept) refusals_.pop_back();
}

std::deque<Refusal> Telemetry::refusals() {
  const MutexLock lock(mutex_);
  return refusals_;
}

}  // namespace fedpress
