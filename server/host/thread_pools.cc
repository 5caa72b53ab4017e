#include "server/host/thread_pools.h"

#include <algorithm>
#include <condition_variable>
#include <utility>

#include "core/mutex.h"

namespace fedpress {
namespace {

class JobExecutor final : public Executor {
 public:
  JobExecutor(ThreadPool& compute, size_t workers) : compute_(compute), workers_(workers) {}

  void Post(Work work) override { PostTo(workers_, std::move(work)); }
  void PostEncode(Work work) override { PostTo(encoder_, std::move(work)); }
  ThreadPool& compute() override { return compute_; }

  void Drain() override {
    MutexLock lock(mutex_);
    lock.Await(idle_, [this]() FEDPRESS_REQUIRES(mutex_) { return pending_ == 0; });
  }

 private:
  void PostTo(ThreadPool& pool, Work work) {
    // Under the lock, since the job and its pools may go as soon as the work is done.
    const MutexLock lock(mutex_);
    ++pending_;
    pool.Post([this, shared = std::make_shared<Work>(std::move(work))] {
      std::exchange(*shared, nullptr)();  // What it holds must go before the job may.
      const MutexLock done(mutex_);
      if (--pending_ == 0) idle_.notify_all();
    });
  }

  ThreadPool& compute_;
  Mutex mutex_;
  std::condition_variable idle_;
  size_t pending_ FEDPRESS_GUARDED_BY(mutex_) = 0;
  ThreadPool encoder_{1};
  ThreadPool workers_;
};

}  // namespace

// Workers spend much of their time waiting for a sync, so there are more of them than cores.
std::unique_ptr<Executor> ThreadPools::NewExecutor() {
  return std::make_unique<JobExecutor>(compute_, std::clamp<size_t>(2 * threads_, 4, 64));
}

}  // namespace fedpress
