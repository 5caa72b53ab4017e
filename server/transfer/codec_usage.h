#ifndef FEDPRESS_SERVER_TRANSFER_CODEC_USAGE_H_
#define FEDPRESS_SERVER_TRANSFER_CODEC_USAGE_H_

#include <algorithm>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "core/mutex.h"
#include "server/transfer/negotiator.h"

namespace fedpress {

// Counts which terms clients get, so that the dashboard can show the commonest. Thread-safe.
class CodecUsage {
 public:
  struct Entry {
    std::shared_ptr<const Terms> terms;
    uint64_t tasks = 0;
    std::vector<uint64_t> upload_bytes;  // Of the latest update, by position in the manifest.
  };

  void NoteTask(const std::shared_ptr<const Terms>& terms) {
    const MutexLock lock(mutex_);
    ++EntryOf(terms).tasks;
  }

  void NoteUpload(const std::shared_ptr<const Terms>& terms, std::vector<uint64_t> bytes) {
    const MutexLock lock(mutex_);
    EntryOf(terms).upload_bytes = std::move(bytes);
  }

  // Without terms, before the first task.
  Entry MostUsed() {
    const MutexLock lock(mutex_);
    const auto most = std::ranges::max_element(
        entries_, {}, [](const auto& entry) { return entry.second.tasks; });
    return most != entries_.end() ? most->second : Entry();
  }

 private:
  Entry& EntryOf(const std::shared_ptr<const Terms>& terms) FEDPRESS_REQUIRES(mutex_) {
    return entries_.try_emplace(terms->manifest_id, Entry{terms}).first->second;
  }

  Mutex mutex_;
  std::map<uint64_t, Entry> entries_ FEDPRESS_GUARDED_BY(mutex_);  // By manifest id.
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSFER_CODEC_USAGE_H_
