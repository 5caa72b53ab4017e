#include "core/thread_pool.h"

#include <algorithm>
#include <memory>

namespace fedpress {
namespace {

// One ParallelFor. A helper may start after the loop has returned; it then finds no index left and
// never touches `body`.
class Loop {
 public:
  Loop(size_t count, const std::function<Status(size_t)>& body) : end_(count), body_(&body) {}

  void Help() {
    std::unique_lock lock(mutex_);
    while (next_ < end_) {
      const size_t index = next_++;
      ++running_;
      lock.unlock();
      Status status = (*body_)(index);
      lock.lock();
      if (!status.ok() && index < end_) {
        end_ = index;
        failure_ = std::move(status);
      }
      if (--running_ == 0) idle_.notify_all();
    }
  }

  Status Join() {
    Help();
    std::unique_lock lock(mutex_);
    idle_.wait(lock, [this] { return running_ == 0; });
    return failure_;
  }

 private:
  std::mutex mutex_;
  std::condition_variable idle_;
  size_t next_ = 0;
  size_t end_;
  size_t running_ = 0;
  Status failure_;
  const std::function<Status(size_t)>* body_;
};

}  // namespace

ThreadPool::ThreadPool(size_t threads) {
  threads_.reserve(threads);
  for (size_t i = 0; i < threads; ++i) threads_.emplace_back([this] { Work(); });
}

ThreadPool::~ThreadPool() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void ThreadPool::Post(std::function<void()> job) {
  // Notifies under the lock: once the job has run, its owner may destroy the pool.
  const std::lock_guard lock(mutex_);
  jobs_.push_back(std::move(job));
  wake_.notify_one();
}

Status ThreadPool::ParallelFor(size_t count, const std::function<Status(size_t)>& body) {
  const auto loop = std::make_shared<Loop>(count, body);
  for (size_t helper = 1; helper < std::min(count, threads_.size() + 1); ++helper) {
    Post([loop] { loop->Help(); });
  }
  return loop->Join();
}

void ThreadPool::Work() {
  while (true) {
    std::unique_lock lock(mutex_);
    wake_.wait(lock, [this] { return stopping_ || !jobs_.empty(); });
    if (jobs_.empty()) return;
    const std::function<void()> job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    job();
  }
}

}  // namespace fedpress
