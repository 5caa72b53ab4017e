// Locks that Clang's thread-safety analysis can follow. `./run lint` checks that whatever is
// guarded by a mutex is used only under it. Other compilers ignore the annotations.

#ifndef FEDPRESS_CORE_MUTEX_H_
#define FEDPRESS_CORE_MUTEX_H_

#include <chrono>
#include <mutex>

#include "core/thread.h"

#ifdef __clang__
#define FEDPRESS_ANNOTATE(annotation) __attribute__((annotation))
#else
#define FEDPRESS_ANNOTATE(annotation)
#endif

#define FEDPRESS_GUARDED_BY(mutex) FEDPRESS_ANNOTATE(guarded_by(mutex))
// For a function or lambda whose caller holds the mutex.
#define FEDPRESS_REQUIRES(mutex) FEDPRESS_ANNOTATE(requires_capability(mutex))

namespace fedpress {

class FEDPRESS_ANNOTATE(capability("mutex")) Mutex {
  friend class MutexLock;
  std::mutex mutex_;
};

class FEDPRESS_ANNOTATE(scoped_lockable) MutexLock {
 public:
  explicit MutexLock(Mutex& mutex) FEDPRESS_ANNOTATE(acquire_capability(mutex))
      : lock_(mutex.mutex_) {}
  MutexLock(const MutexLock&) = delete;
  ~MutexLock() FEDPRESS_ANNOTATE(release_capability()) = default;

  void Unlock() FEDPRESS_ANNOTATE(release_capability()) { lock_.unlock(); }
  void Relock() FEDPRESS_ANNOTATE(acquire_capability()) { lock_.lock(); }

  // These give the mutex up while they wait. The second returns whether `is_met` is true.
  void Await(ConditionVariable& changed, auto is_met) { changed.wait(lock_, is_met); }
  bool Await(ConditionVariable& changed, std::chrono::nanoseconds longest, auto is_met) {
    return changed.wait_for(lock_, longest, is_met);
  }

 private:
  std::unique_lock<std::mutex> lock_;
};

}  // namespace fedpress

#endif  // FEDPRESS_CORE_MUTEX_H_
