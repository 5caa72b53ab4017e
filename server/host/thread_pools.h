#ifndef FEDPRESS_SERVER_HOST_THREAD_POOLS_H_
#define FEDPRESS_SERVER_HOST_THREAD_POOLS_H_

#include <cstddef>
#include <memory>

#include "core/thread_pool.h"
#include "server/system/executor.h"

namespace fedpress {

// The threads that all of a process's jobs share.
class ThreadPools {
 public:
  // `threads` is server.threads.
  explicit ThreadPools(size_t threads);

  // For one job. It must go before the pools do.
  std::unique_ptr<Executor> NewExecutor();

 private:
  class JobExecutor;

  ThreadPool compute_;
  ThreadPool encoder_{1};
  ThreadPool workers_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_HOST_THREAD_POOLS_H_
