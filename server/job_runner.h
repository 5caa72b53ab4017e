// The loop of a job, on a thread of its own: open a round, wait for it to close, fold, commit.

#ifndef FEDPRESS_SERVER_JOB_RUNNER_H_
#define FEDPRESS_SERVER_JOB_RUNNER_H_

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <thread>

#include "core/thread_pool.h"
#include "server/job/job_config.h"
#include "server/round/lobby.h"
#include "server/round_log.h"
#include "server/served_version.h"
#include "server/store/store.h"

namespace spdlog {
class logger;
}

namespace fedpress {

class JobRunner {
 public:
  struct Parts {
    const JobConfig& config;
    Store& store;
    Lobby& lobby;
    const Patcher& patcher;
    const EncodedModel::Workshop& workshop;
    spdlog::logger& log;
    std::function<void()> on_round_closed;
  };

  // The parts must outlive the runner, whose destructor waits for a commit that is under way.
  explicit JobRunner(Parts parts) : parts_(std::move(parts)) {}

  // Opens the next round with the updates that earlier runs accepted for it.
  Status Recover();

  // Starts the loop, after Recover(). `address` is for `fedpress status` to show.
  void Start(std::string address);

  // Thread-safe.
  std::shared_ptr<ServedVersion> served() const;
  bool finished() const { return finished_; }

 private:
  struct Outcome {
    PreparedCommit next;
    Edition edition;
  };

  void Run(const std::stop_token& stop);
  bool RunRound(const std::stop_token& stop);
  void OpenNextRound(Edition edition, const std::vector<Participant>& accepted);
  std::optional<Lobby::Progress> AwaitClose(const std::stop_token& stop);
  Result<Outcome> Fold(Reservation reservation, const Lobby::Progress& closed, Time started);
  Status ReopenRound(Edition edition);
  void WatchDisk(const std::optional<Lobby::Trouble>& trouble);
  Edition OrPlain(Result<Edition> edition, const Commit& commit, const MappedModel& master) const;
  void ReportRound();

  // Repeats `step` until it succeeds, as a full disk may be freed. False if told to stop first.
  bool Persevere(const std::stop_token& stop, const std::function<Status()>& step);
  void Announce(const Lobby::Progress& progress);

  Parts parts_;
  LatenessWatch lateness_;
  LiveStatus announced_;
  std::optional<Time> next_disk_try_;
  std::string address_;
  std::atomic<bool> finished_ = false;

  mutable std::mutex served_mutex_;
  std::shared_ptr<ServedVersion> served_;

  std::jthread thread_;  // Last, so that it stops before the rest goes.
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_JOB_RUNNER_H_
