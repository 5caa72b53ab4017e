#include "server/scheduling/appointments.h"

#include <algorithm>
#include <chrono>
#include <utility>

namespace fedpress {
namespace {

// The low bits of a hash choose the page and the bucket, and the high ones are the tag.
uint64_t TagOf(uint64_t device) { return std::max<uint64_t>(device >> 41, 1); }

}  // namespace

Appointments::Entry* Appointments::EntryOf(uint64_t device) const {
  Page* page = pages_.empty() ? nullptr : pages_[device % kPages].get();
  if (page == nullptr) return nullptr;
  for (Entry& entry : (*page)[device / kPages % page->size()]) {
    if (entry.tag == TagOf(device)) return &entry;
  }
  return nullptr;
}

std::optional<Time> Appointments::Find(uint64_t device) const {
  const Entry* entry = EntryOf(device);
  if (entry == nullptr) return std::nullopt;
  return epoch_ + Milliseconds(static_cast<int64_t>(entry->at_ms));
}

void Appointments::Set(uint64_t device, Time at, Time now) {
  const auto since_epoch = [this](Time time) {
    return static_cast<uint64_t>(std::chrono::ceil<Milliseconds>(time - epoch_).count());
  };
  Entry* entry = EntryOf(device);
  if (entry == nullptr) {
    pages_.resize(kPages);
    std::unique_ptr<Page>& page = pages_[device % kPages];
    if (page == nullptr) page = std::make_unique<Page>();
    const auto worth = [now_ms = since_epoch(now)](const Entry& old) {
      return std::pair<bool, uint64_t>(old.came_early != 0 && old.at_ms > now_ms, old.at_ms);
    };
    entry = &*std::ranges::min_element((*page)[device / kPages % page->size()], {}, worth);
    *entry = {.tag = TagOf(device)};
  }
  entry->at_ms = since_epoch(at);
}

void Appointments::NoteEarly(uint64_t device) {
  if (Entry* entry = EntryOf(device)) entry->came_early = 1;
}

void Appointments::Erase(uint64_t device) {
  if (Entry* entry = EntryOf(device)) *entry = {};
}

}  // namespace fedpress
