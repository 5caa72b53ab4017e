// The loop of a job, on a thread of its own: open a round, wait for it to close, fold, commit, and
// now and then evaluate.

#ifndef FEDPRESS_SERVER_JOB_RUNNER_H_
#define FEDPRESS_SERVER_JOB_RUNNER_H_

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <thread>

#include "server/driver.h"
#include "server/job_parts.h"
#include "server/round_closer.h"
#include "server/round_log.h"
#include "server/round_opener.h"

namespace fedpress {

class JobRunner final : public Driver {
 public:
  // The parts must outlive the runner, whose destructor waits for a commit that is under way.
  explicit JobRunner(JobParts parts) : parts_(std::move(parts)) {}

  Status Recover() override;
  void Start(std::string address) override;
  std::shared_ptr<ServedVersion> served() const override { return opener_.served(); }
  LiveStatus status() const override;
  // Halts the loop, and starts it again from an earlier round.
  Result<Rollback> RollBack(uint32_t round) override;
  Status CheckServing() const override;
  Status Confirm() override;
  Result<std::optional<uint64_t>> FindUpdate(uint64_t version, const std::string& client) override {
    return parts_.store.FindUpdate(version, client, parts_.config.round_rules.max_staleness);
  }

 private:
  void Launch();
  Status Reopen();

  // Those that return a bool or an optional give up when the server stops.
  void Run();
  bool RunRound();
  bool GiveUpAttempt(const Status& why);
  bool RunEvaluation();
  bool EvaluateOnClients(Evaluation& evaluation);
  std::optional<Lobby::Progress> AwaitClose();
  std::optional<ClosedRound> AwaitUpdates();
  void WatchDisk(const std::optional<Lobby::Trouble>& trouble);
  void ReportRound();

  // Repeats `step` until it succeeds, as a full disk may be freed or a command mended.
  bool Persevere(const std::function<Status()>& step);

  // Keeps the lobby and the status alive while the runner waits for something else.
  KeepWaiting WaitingFor(std::string what);
  void Announce(const Lobby::Progress& progress, bool finished = false);

  const JobParts parts_;
  RoundOpener opener_{parts_};
  LatenessWatch lateness_;
  mutable std::mutex announced_mutex_;
  LiveStatus announced_;
  std::optional<Time> next_disk_try_;
  std::string address_;
  std::atomic<bool> is_rolling_back_ = false;  // Until a round is open again, whichever it is.
  std::mutex launch_mutex_;
  std::stop_token stop_;

  std::jthread thread_;  // Last, so that it stops before the rest goes.
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_JOB_RUNNER_H_
