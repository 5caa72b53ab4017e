#ifndef FEDPRESS_SERVER_SYSTEM_LRU_CACHE_H_
#define FEDPRESS_SERVER_SYSTEM_LRU_CACHE_H_

#include <cstddef>
#include <list>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

namespace fedpress {

// Values by key, within a budget of bytes. Those that have gone unused for longest make room.
template <typename Value>
class LruCache {
 public:
  explicit LruCache(size_t most_bytes) : most_bytes_(most_bytes) {}
  LruCache(const LruCache&) = delete;

  // Null if there is none. The pointer is good until the cache is changed.
  const Value* Find(std::string_view key) {
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return &found->second->value;
  }

  // `heap_bytes` is about what the value owns beside itself.
  void Put(const std::string& key, Value value, size_t heap_bytes) {
    constexpr size_t kNodeBytes = 96;
    if (const auto found = index_.find(key); found != index_.end()) Erase(found->second);
    const size_t bytes = kNodeBytes + sizeof(Entry) + key.size() + heap_bytes;
    entries_.push_front({key, std::move(value), bytes});
    index_.emplace(entries_.front().key, entries_.begin());
    bytes_ += bytes;
    while (bytes_ > most_bytes_) Erase(std::prev(entries_.end()));
  }

  // Drops values, from the one unused for longest, until one is not stale.
  void Trim(auto is_stale) {
    while (!entries_.empty() && is_stale(entries_.back().value)) Erase(std::prev(entries_.end()));
  }

  void Clear() {
    Trim([](const Value& /*value*/) { return true; });
  }

 private:
  struct Entry {
    std::string key;
    Value value;
    size_t bytes;
  };
  using Place = std::list<Entry>::iterator;

  void Erase(Place place) {
    bytes_ -= place->bytes;
    index_.erase(place->key);
    entries_.erase(place);
  }

  const size_t most_bytes_;
  size_t bytes_ = 0;
  std::list<Entry> entries_;  // The latest used comes first.
  std::unordered_map<std::string_view, Place> index_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_SYSTEM_LRU_CACHE_H_
