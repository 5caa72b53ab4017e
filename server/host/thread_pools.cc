#include "server/host/thread_pools.h"

#include <algorithm>
#include <condition_variable>
#include <utility>

#include "core/mutex.h"

namespace fedpress {

// Counts one job's work, so that the job can go while the threads stay.
class ThreadPools::JobExecutor final : public Executor {
 public:
  explicit JobExecutor(ThreadPools& pools) : pools_(pools) {}

  void Post(Work work) override { PostTo(pools_.workers_, std::move(work)); }
  void PostEncode(Work work) override { PostTo(pools_.encoder_, std::move(work)); }
  ThreadPool& compute() override { return pools_.compute_; }

  void Drain() override {
    MutexLock lock(mutex_);
    lock.Await(idle_, [this]() FEDPRESS_REQUIRES(mutex_) { return pending_ == 0; });
  }

 private:
  void PostTo(ThreadPool& pool, Work work) {
    MutexLock lock(mutex_);
    ++pending_;
    lock.Unlock();
    pool.Post([this, shared = std::make_shared<Work>(std::move(work))] {
      std::exchange(*shared, nullptr)();  // What it holds must go before the job may.
      const MutexLock done(mutex_);
      if (--pending_ == 0) idle_.notify_all();
    });
  }

  ThreadPools& pools_;
  Mutex mutex_;
  std::condition_variable idle_;
  size_t pending_ FEDPRESS_GUARDED_BY(mutex_) = 0;
};

// A thread that asks for help with arithmetic works too. Workers spend much of their time waiting
// for a sync, so there are more of them than cores.
ThreadPools::ThreadPools(size_t threads)
    : compute_(threads - 1), workers_(std::max<size_t>(4, 2 * threads)) {}

std::unique_ptr<Executor> ThreadPools::NewExecutor() {
  return std::make_unique<JobExecutor>(*this);
}

}  // namespace fedpress
