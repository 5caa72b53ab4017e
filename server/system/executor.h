#ifndef FEDPRESS_SERVER_SYSTEM_EXECUTOR_H_
#define FEDPRESS_SERVER_SYSTEM_EXECUTOR_H_

#include <functional>

#include "core/thread_pool.h"

namespace fedpress {

// Where a job's work runs. Other jobs may share the threads of compute(). Thread-safe.
class Executor {
 public:
  using Work = std::function<void()>;

  virtual ~Executor() = default;

  // For a request, which may wait for the disk. `work` never runs within this call.
  virtual void Post(Work work) = 0;

  // For a request that has to encode a model first. These queue apart, so that they keep no thread
  // from uploads and lease renewals.
  virtual void PostEncode(Work work) = 0;

  // Returns once all that was posted has run, with whatever that has posted in turn.
  virtual void Drain() = 0;

  // For the arithmetic of encodes and folds.
  virtual ThreadPool& compute() = 0;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_SYSTEM_EXECUTOR_H_
