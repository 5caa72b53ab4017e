#ifndef FEDPRESS_CORE_THREAD_POOL_H_
#define FEDPRESS_CORE_THREAD_POOL_H_

#include <deque>
#include <functional>
#include <thread>
#include <vector>

#include "core/mutex.h"
#include "fedpress/status.h"

namespace fedpress {

// A fixed set of threads that run jobs in the order given. Thread-safe.
class ThreadPool {
 public:
  // Throws std::system_error if the system refuses a thread.
  explicit ThreadPool(size_t threads);

  // Runs the jobs that are still queued.
  ~ThreadPool();

  // Needs at least one thread.
  void Post(std::function<void()> job);

  // Runs body(0) to body(count - 1) on the caller and on idle threads, so it may be called from a
  // job, and on a pool without threads. Stops early on failure, and then returns the failure with
  // the lowest index, whatever the timing. A body that throws fails with kIoError if the system
  // has refused it something, such as memory, and otherwise with kInternal.
  Status ParallelFor(size_t count, const std::function<Status(size_t)>& body);

 private:
  void Work();
  void Stop();

  Mutex mutex_;
  ConditionVariable wake_;
  std::deque<std::function<void()>> jobs_ FEDPRESS_GUARDED_BY(mutex_);
  bool stopping_ FEDPRESS_GUARDED_BY(mutex_) = false;
  std::vector<std::thread> threads_;
};

}  // namespace fedpress

#endif  // FEDPRESS_CORE_THREAD_POOL_H_
