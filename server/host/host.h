#ifndef FEDPRESS_SERVER_HOST_HOST_H_
#define FEDPRESS_SERVER_HOST_HOST_H_

#include <atomic>
#include <list>
#include <memory>
#include <string>

#include "server/host/job_table.h"
#include "server/host/thread_pools.h"

namespace fedpress {

// A server without its doors: the jobs, and what they have in common. Thread-safe.
class Host {
 public:
  // `pools` must outlive this.
  Host(HostConfig config, std::shared_ptr<spdlog::logger> log, ThreadPools& pools);
  ~Host() { executor_->Drain(); }

  // The settings as they are now. The reference lasts as long as the host, and a reload does not
  // change what it refers to.
  const HostConfig& config() const { return *config_; }
  void Reconfigure(HostConfig config);

  JobTable& jobs() { return jobs_; }

  // For calls that belong to no job, such as a sign-in, or are refused before they reach one.
  Executor& executor() { return *executor_; }
  Telemetry& telemetry() { return telemetry_; }
  spdlog::logger& log() { return *log_; }

  std::unique_ptr<Executor> NewExecutor() { return pools_.NewExecutor(); }

  // The log lines of any job but the main one carry its name.
  JobResources ResourcesFor(const JobTable::Label& job);

  // Fails with kUnavailable unless some job takes clients. It answers from memory.
  Status CheckServing() const;

  // Whether no job has anything left to do, and whether all recent clients have been told.
  bool IsFinished() const;
  bool EveryoneKnowsOfFinish() const;
  Status CheckNoneHasFailed() const;

  // Returns once the work that calls have posted has run.
  void Drain();

  // What makes a caller an admin without TLS. While it is empty, nothing does.
  std::string admin_secret() const;
  void SetAdminSecret(std::string secret);

 private:
  const std::shared_ptr<spdlog::logger> log_;
  ThreadPools& pools_;
  Telemetry telemetry_{log_, CodecRegistry()};
  const std::unique_ptr<Executor> executor_ = pools_.NewExecutor();

  mutable Mutex mutex_;
  std::list<HostConfig> configs_ FEDPRESS_GUARDED_BY(mutex_);
  std::atomic<const HostConfig*> config_;
  std::string admin_secret_ FEDPRESS_GUARDED_BY(mutex_);

  JobTable jobs_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_HOST_HOST_H_
