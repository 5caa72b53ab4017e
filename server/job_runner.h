// The loop of a job, on a thread of its own: open a round, wait for it to close, fold, commit.

#ifndef FEDPRESS_SERVER_JOB_RUNNER_H_
#define FEDPRESS_SERVER_JOB_RUNNER_H_

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <thread>

#include "core/thread_pool.h"
#include "server/download/encoded_model.h"
#include "server/job/job_config.h"
#include "server/round/lobby.h"
#include "server/round_log.h"
#include "server/store/store.h"

namespace spdlog {
class logger;
}

namespace fedpress {

// A committed model as clients get it, and the traffic of the round that starts from it.
struct ServedVersion {
  ServedVersion(const Commit& commit, MappedModel master, uint64_t job_seed, Path scratch_folder,
                ThreadPool& pool);

  // Thread-safe.
  void Count(const Traffic& more);
  Traffic Counted();

  const uint64_t id;
  const uint32_t round;  // The one that trains on it.
  const uint64_t seed;   // From the job's seed and the round alone, so that reruns agree.
  EncodedModel model;

 private:
  std::mutex mutex_;
  Traffic traffic_;
};

class JobRunner {
 public:
  struct Parts {
    const JobConfig& config;
    Store& store;
    Lobby& lobby;
    ThreadPool& pool;
    spdlog::logger& log;
  };

  // The parts must outlive the runner, whose destructor waits for a commit that is under way.
  explicit JobRunner(Parts parts) : parts_(parts) {}

  // Opens the next round with the updates that earlier runs accepted for it.
  Status Recover();

  // Starts the loop, after Recover(). `address` is for `fedpress status` to show.
  void Start(std::string address);

  // Thread-safe.
  std::shared_ptr<ServedVersion> served() const;
  bool finished() const { return finished_; }

 private:
  void Run(const std::stop_token& stop);
  void OpenNextRound(const std::vector<Participant>& accepted);
  std::optional<Lobby::Progress> AwaitClose(const std::stop_token& stop);
  Status FoldAndCommit(Reservation reservation, Time started);
  void ReportRound(const std::set<std::string>& late);

  // Repeats `step` until it succeeds, as a full disk may be freed. False if told to stop first.
  bool Persevere(const std::stop_token& stop, const std::function<Status()>& step);
  void Announce(const Lobby::Progress& progress);

  Parts parts_;
  LatenessWatch lateness_;
  LiveStatus announced_;
  std::string address_;
  std::atomic<bool> finished_ = false;

  mutable std::mutex served_mutex_;
  std::shared_ptr<ServedVersion> served_;

  std::jthread thread_;  // Last, so that it stops before the rest goes.
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_JOB_RUNNER_H_
