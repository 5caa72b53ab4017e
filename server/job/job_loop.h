#ifndef FEDPRESS_SERVER_JOB_JOB_LOOP_H_
#define FEDPRESS_SERVER_JOB_JOB_LOOP_H_

#include <atomic>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "core/mutex.h"
#include "server/job/pacing_keeper.h"
#include "server/job/relay_hub.h"
#include "server/job/round_driver.h"
#include "server/job/round_opener.h"
#include "server/telemetry/telemetry.h"

namespace fedpress {

// The loop of a job's rounds: open, collect, close, commit. An evaluation is a round like any
// other.
class JobLoop final : public RoundDriver {
 public:
  // All must outlive this. `drop_unfinished_uploads` frees their disk for the fold.
  JobLoop(const JobConfig& config, Store& store, Scheduler& scheduler, RoundOpener& opener,
          const RoundModes& modes, RelayHub& relays, Clock& clock, Telemetry& telemetry,
          std::function<void()> drop_unfinished_uploads)
      : config_(config),
        store_(store),
        scheduler_(scheduler),
        opener_(opener),
        modes_(modes),
        relays_(relays),
        clock_(clock),
        telemetry_(telemetry),
        log_(telemetry.log()),
        drop_unfinished_uploads_(std::move(drop_unfinished_uploads)),
        pacing_(config, store, scheduler, clock, log_) {}

  Status Recover() override;
  // Its one loop may be stopped and started again. It finishes a commit that is under way.
  std::vector<Loop> Loops(const std::string& address) override;

  LiveStatus status() const override;
  Status CheckServing() const override;
  Status Confirm() override;
  Result<std::optional<uint64_t>> FindUpdate(uint64_t version, const std::string& client) override {
    return store_.FindUpdate(version, client, config_.round_rules.max_staleness);
  }

  // Makes an earlier round the newest. The loop must not be running.
  Result<Rollback> RollBack(uint32_t round);

 private:
  // Those that return a bool or an optional give up when the server stops.
  void Run();
  bool FollowRoundHook();
  bool RunRound(const OpenRound& round);
  std::optional<ClosedRound> Collect(const OpenRound& round, Time opened_at);
  std::optional<Scheduler::Progress> AwaitClose();
  Result<std::optional<PreparedCommit>> Close(RoundMode& mode, ClosedRound& closed);
  bool MakeCurrent(PreparedCommit& next);
  void Finish();

  Status OpenNext();
  Status Reopen();

  // Repeats `step` until it succeeds, since a full disk may be freed or a command mended.
  bool Retry(const std::function<Status()>& step);
  void WatchDisk(const std::optional<Scheduler::Trouble>& trouble);
  bool TickWhileWaitingFor(const std::string& what);
  void Announce(const Scheduler::Progress& progress, bool finished = false);

  const JobConfig& config_;
  Store& store_;
  Scheduler& scheduler_;
  RoundOpener& opener_;
  const RoundModes& modes_;
  RelayHub& relays_;
  Clock& clock_;
  Telemetry& telemetry_;
  spdlog::logger& log_;
  const std::function<void()> drop_unfinished_uploads_;
  const KeepWaiting keep_waiting_ = [this](const std::string& what) {
    return TickWhileWaitingFor(what);
  };

  PacingKeeper pacing_;
  std::string address_;
  std::stop_token stop_;
  Time next_tick_;
  std::optional<Time> next_disk_try_;
  std::atomic<bool> is_rolling_back_ = false;  // Until a round is open again, whichever it is.

  mutable Mutex mutex_;
  LiveStatus announced_ FEDPRESS_GUARDED_BY(mutex_);
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_JOB_JOB_LOOP_H_
