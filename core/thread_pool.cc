#include "core/thread_pool.h"

#include <algorithm>
#include <exception>
#include <memory>
#include <string>
#include <system_error>

namespace fedpress {
namespace {

// One ParallelFor. A helper may start after the loop has returned; it then finds no index left and
// never touches `body`.
class Loop {
 public:
  Loop(size_t count, const std::function<Status(size_t)>& body) : end_(count), body_(&body) {}

  void Help() {
    MutexLock lock(mutex_);
    while (next_ < end_) {
      const size_t index = next_++;
      ++running_;
      lock.Unlock();
      Status status = Run(index);
      lock.Relock();
      if (!status.ok() && index < end_) {
        end_ = index;
        failure_ = std::move(status);
      }
      if (--running_ == 0) idle_.notify_all();
    }
  }

  Status Join() {
    Help();
    MutexLock lock(mutex_);
    lock.Await(idle_, [this]() FEDPRESS_REQUIRES(mutex_) { return running_ == 0; });
    return failure_;
  }

 private:
  // An exception would end the process on a helper, and on the caller it would free `body` under
  // the helpers.
  Status Run(size_t index) const {
    try {
      return (*body_)(index);
    } catch (const std::bad_alloc&) {
      return {StatusCode::kIoError, "out of memory"};
    } catch (const std::system_error& error) {
      return {StatusCode::kIoError, error.what()};
    } catch (const std::exception& error) {
      return {StatusCode::kInternal, error.what()};
    }
  }

  Mutex mutex_;
  ConditionVariable idle_;
  size_t next_ FEDPRESS_GUARDED_BY(mutex_) = 0;
  size_t end_ FEDPRESS_GUARDED_BY(mutex_);
  size_t running_ FEDPRESS_GUARDED_BY(mutex_) = 0;
  Status failure_ FEDPRESS_GUARDED_BY(mutex_);
  const std::function<Status(size_t)>* body_;
};

}  // namespace

ThreadPool::ThreadPool(size_t threads) {
  threads_.reserve(threads);
  try {
    for (size_t i = 0; i < threads; ++i) threads_.emplace_back([this] { Work(); });
  } catch (const std::system_error& error) {
    Stop();  // To destroy a thread that runs would abort.
    throw std::system_error(error.code(), "cannot start " + std::to_string(threads) + " threads");
  }
}

ThreadPool::~ThreadPool() { Stop(); }

void ThreadPool::Stop() {
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void ThreadPool::Post(std::function<void()> job) {
  // Notifies under the lock: once the job has run, its owner may destroy the pool.
  const MutexLock lock(mutex_);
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
    MutexLock lock(mutex_);
    lock.Await(wake_, [this]() FEDPRESS_REQUIRES(mutex_) { return stopping_ || !jobs_.empty(); });
    if (jobs_.empty()) return;
    const std::function<void()> job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.Unlock();
    job();
  }
}

}  // namespace fedpress
