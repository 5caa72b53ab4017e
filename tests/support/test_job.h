#ifndef FEDPRESS_TESTS_SUPPORT_TEST_JOB_H_
#define FEDPRESS_TESTS_SUPPORT_TEST_JOB_H_

#include <functional>
#include <memory>
#include <string>

#include "server/config/job_config.h"
#include "server/host/job.h"
#include "server/host/thread_pools.h"
#include "server/storage/snapshot.h"
#include "tests/support/support.h"

namespace spdlog {
class logger;
}

namespace fedpress {

// Polls for up to a minute.
bool Eventually(const std::function<bool()>& condition);

// A job's folder: its model, job file and state, and the log of its servers.
class TestJob {
 public:
  // `settings` continue the job file's [job] table, and may go on to other tables.
  TestJob(const Model& model, std::string settings);

  Result<JobConfig> ReadConfig() const;

  // Opens the job, or another config of it, and does not start it.
  Result<std::unique_ptr<Job>> Open() { return Open(*ReadConfig()); }
  Result<std::unique_ptr<Job>> Open(JobConfig config);
  JobResources Resources() const { return {log, pools->NewExecutor()}; }

  // Waits for the round to be committed.
  Snapshot AwaitRound(uint32_t round) const;
  Model ModelAfter(uint32_t round) const;

  std::string Log() const;

  TempDir dir;
  std::string settings;
  std::string server_settings = "listen = '127.0.0.1:0'";
  std::shared_ptr<spdlog::logger> log;
  std::shared_ptr<ThreadPools> pools = std::make_shared<ThreadPools>(2);
};

}  // namespace fedpress

#endif  // FEDPRESS_TESTS_SUPPORT_TEST_JOB_H_
