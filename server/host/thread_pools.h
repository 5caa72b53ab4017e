#ifndef FEDPRESS_SERVER_HOST_THREAD_POOLS_H_
#define FEDPRESS_SERVER_HOST_THREAD_POOLS_H_

#include <cstddef>
#include <memory>

#include "core/thread_pool.h"
#include "server/system/executor.h"

namespace fedpress {

// A process's threads. Its jobs share those for arithmetic, where a caller works too and so never
// waits its turn. Each has its own for requests, so that a slow disk or a long encode holds up no
// other job.
class ThreadPools {
 public:
  // `threads` is server.threads.
  explicit ThreadPools(size_t threads) : threads_(threads), compute_(threads - 1) {}

  // For one job, or for the calls that belong to none. It must go before the pools do.
  std::unique_ptr<Executor> NewExecutor();

 private:
  const size_t threads_;
  ThreadPool compute_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_HOST_THREAD_POOLS_H_
