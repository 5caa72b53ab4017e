#include "server/scheduling/rests.h"

#include <algorithm>

namespace fedpress {

void Rests::Add(std::span<const Rest> rests) {
  for (const Rest& rest : rests) {
    const auto [entry, is_new] = until_.try_emplace(rest.device, rest.until);
    if (!is_new && entry->second >= rest.until) continue;
    entry->second = rest.until;
    order_.push_back(rest);
  }
}

void Rests::DropEnded(Time now) {
  for (; !order_.empty() && order_.front().until <= now; order_.pop_front(), ++dropped_) {
    const auto entry = until_.find(order_.front().device);
    if (entry != until_.end() && entry->second <= now) until_.erase(entry);
  }
}

Time Rests::Until(std::string_view name) const {
  const auto entry = until_.empty() ? until_.end() : until_.find(IdOf(name));
  return entry != until_.end() ? entry->second : Time();
}

Rests::Batch Rests::From(uint64_t position, size_t most) const {
  const size_t first = std::min<uint64_t>(std::max(position, dropped_) - dropped_, order_.size());
  const size_t count = std::min(most, order_.size() - first);
  const auto begin = order_.begin() + static_cast<ptrdiff_t>(first);
  return {{begin, begin + static_cast<ptrdiff_t>(count)},
          dropped_ + first + count,
          first + count == order_.size()};
}

}  // namespace fedpress
