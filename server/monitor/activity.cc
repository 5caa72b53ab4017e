#include "server/monitor/activity.h"

#include <algorithm>
#include <utility>

namespace fedpress {

void Activity::NoteRefusal(Refusal refusal) {
  instruments_.CountRefusal(refusal.reason);
  refusal.at = std::time(nullptr);
  const std::lock_guard lock(mutex_);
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

void Activity::NoteTask(const std::shared_ptr<const Terms>& terms) {
  const std::lock_guard lock(mutex_);
  ++UsageOf(terms).tasks;
}

void Activity::NoteUpload(const std::shared_ptr<const Terms>& terms, std::vector<uint64_t> bytes) {
  const std::lock_guard lock(mutex_);
  UsageOf(terms).upload_bytes = std::move(bytes);
}

std::deque<Activity::Refusal> Activity::refusals() {
  const std::lock_guard lock(mutex_);
  return refusals_;
}

Activity::Usage Activity::MostUsed() {
  const std::lock_guard lock(mutex_);
  const auto most =
      std::ranges::max_element(usage_, {}, [](const auto& entry) { return entry.second.tasks; });
  return most != usage_.end() ? most->second : Usage();
}

Activity::Usage& Activity::UsageOf(const std::shared_ptr<const Terms>& terms) {
  return usage_.try_emplace(terms->manifest_id, Usage{terms}).first->second;
}

}  // namespace fedpress
