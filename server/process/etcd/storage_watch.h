#ifndef FEDPRESS_SERVER_PROCESS_ETCD_STORAGE_WATCH_H_
#define FEDPRESS_SERVER_PROCESS_ETCD_STORAGE_WATCH_H_

#include <functional>
#include <optional>
#include <thread>

#include "core/file.h"
#include "core/mutex.h"
#include "server/system/clock.h"

namespace fedpress {

// Tells whether a folder's storage works, by writing and syncing a byte now and then on a thread of
// its own. A full disk counts as working, since another server would find it just as full.
// Thread-safe.
class StorageWatch {
 public:
  // The storage may keep a call waiting, or fail, for `patience`. If it has lately taken long and
  // still answered, then it is slow and not hung, and it gets more time.
  StorageWatch(Path folder, Milliseconds period, Milliseconds patience);

  // Fails with kUnavailable once that time is up. It never waits for the storage.
  Status Check() const;

 private:
  // These return the error number, or 0.
  int Probe();
  int Timed(const std::function<ssize_t()>& call);

  Milliseconds PatienceAt(Time now) const FEDPRESS_REQUIRES(mutex_);

  const Path folder_;
  const Milliseconds least_patience_;

  mutable Mutex mutex_;
  std::optional<Time> waiting_since_ FEDPRESS_GUARDED_BY(mutex_);
  std::optional<Time> failing_since_ FEDPRESS_GUARDED_BY(mutex_);
  int error_ FEDPRESS_GUARDED_BY(mutex_) = 0;
  Milliseconds slowest_answer_ FEDPRESS_GUARDED_BY(mutex_){0};
  Time slowest_remembered_until_ FEDPRESS_GUARDED_BY(mutex_);

  std::jthread thread_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_PROCESS_ETCD_STORAGE_WATCH_H_
