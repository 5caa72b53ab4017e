#ifndef FEDPRESS_SERVER_RELAY_RELAY_LOOP_H_
#define FEDPRESS_SERVER_RELAY_RELAY_LOOP_H_

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "core/mutex.h"
#include "server/job/pacing_keeper.h"
#include "server/job/round_driver.h"
#include "server/job/round_opener.h"
#include "server/relay/mirror.h"
#include "server/relay/root.h"
#include "server/telemetry/telemetry.h"

namespace fedpress {

// What a relay's life with one set of the root's settings begins with.
struct RelayStart {
  Root& root;
  Mirror& mirror;
  schema::SyncResponseT first;     // With the settings and the head.
  std::atomic<bool>& is_outdated;  // Set once the root has other settings.
};

// Keeps a relay's rounds in step with its root's. One thread reports, so that the root never takes
// a busy relay for a dead one; one listens; and one copies models and adds up updates.
class RelayLoop final : public RoundDriver {
 public:
  // All must outlive this.
  RelayLoop(const JobConfig& config, Store& store, Scheduler& scheduler, RoundOpener& opener,
            RelayStart& start, ThreadPool& pool, Clock& clock, Telemetry& telemetry)
      : config_(config),
        store_(store),
        scheduler_(scheduler),
        opener_(opener),
        start_(start),
        pool_(pool),
        clock_(clock),
        telemetry_(telemetry),
        pacing_(config, store, scheduler, clock, telemetry.log()) {}

  Status Recover() override;
  std::vector<Loop> Loops(const std::string& address) override;

  // One turn of the first loop and of the last, neither of which waits for work. Each returns how
  // long its loop should pause before the next, whatever comes up meanwhile.
  Milliseconds ReportIfDue(const std::stop_token& stop);
  Milliseconds WorkIfDue(const std::stop_token& stop);

  LiveStatus status() const override;
  Status CheckServing() const override;
  Status Confirm() override { return {}; }
  void NoteStored(uint64_t version, const Participant& from) override;
  Result<std::optional<uint64_t>> FindUpdate(uint64_t version, const std::string& client) override;

 private:
  // What the root has open, or the relay.
  struct Position {
    bool operator==(const Position&) const = default;

    uint64_t head_version = 0;
    uint64_t version = 0;
    bool is_finished = false;
  };

  void Repeat(Milliseconds (RelayLoop::*turn)(const std::stop_token&), Milliseconds longest_wait,
              const std::function<bool()>& has_work, const std::stop_token& stop);
  bool HasWork() const FEDPRESS_REQUIRES(mutex_) {
    return must_reopen_ || open_ != wanted_ || assignment_ != nullptr;
  }
  bool IsReportDue(const Scheduler::Progress& progress, Milliseconds since_last) const
      FEDPRESS_REQUIRES(mutex_);
  schema::SyncRequestT MakeRequest(const Scheduler::Progress& progress) const
      FEDPRESS_REQUIRES(mutex_);
  void Take(const schema::SyncRequestT& request, schema::SyncResponseT response)
      FEDPRESS_REQUIRES(mutex_);
  void TakePacing(const schema::SyncResponseT& response) FEDPRESS_REQUIRES(mutex_);
  void TakeBars(const schema::BarsT& news) FEDPRESS_REQUIRES(mutex_);
  void Listen(const std::stop_token& stop);
  Status Follow(const Position& wanted, const std::string& head, const std::stop_token& stop);
  Status SettleClaims(uint64_t version, const std::stop_token& stop);
  Status Open(const Position& position);
  Status AddUp(const schema::AssignmentT& assignment, const std::stop_token& stop);

  const JobConfig& config_;
  Store& store_;
  Scheduler& scheduler_;
  RoundOpener& opener_;
  RelayStart& start_;
  ThreadPool& pool_;
  Clock& clock_;
  Telemetry& telemetry_;

  PacingKeeper pacing_;       // The reporting thread's.
  Time reported_at_;          // The reporting thread's.
  std::string last_failure_;  // The working thread's.

  mutable Mutex mutex_;
  std::condition_variable changed_;
  bool must_reopen_ FEDPRESS_GUARDED_BY(mutex_) = false;
  Position open_ FEDPRESS_GUARDED_BY(mutex_);
  Position wanted_ FEDPRESS_GUARDED_BY(mutex_);
  std::string wanted_head_ FEDPRESS_GUARDED_BY(mutex_);
  uint64_t instance_ FEDPRESS_GUARDED_BY(mutex_) = 0;
  std::vector<Participant> claims_ FEDPRESS_GUARDED_BY(mutex_);
  size_t claims_known_ FEDPRESS_GUARDED_BY(mutex_) = 0;
  size_t quota_ FEDPRESS_GUARDED_BY(mutex_) = 0;
  uint64_t assignment_id_ FEDPRESS_GUARDED_BY(mutex_) = 0;
  std::unique_ptr<schema::AssignmentT> assignment_ FEDPRESS_GUARDED_BY(mutex_);
  uint64_t settled_version_ FEDPRESS_GUARDED_BY(mutex_) = 0;
  std::map<std::string, uint64_t> settled_ FEDPRESS_GUARDED_BY(mutex_);
  uint64_t revocations_id_ FEDPRESS_GUARDED_BY(mutex_) = 0;
  Status revocations_trouble_ FEDPRESS_GUARDED_BY(mutex_);
  uint64_t rests_id_ FEDPRESS_GUARDED_BY(mutex_) = 0;
  uint64_t next_rest_ FEDPRESS_GUARDED_BY(mutex_) = 0;
  uint64_t bars_id_ FEDPRESS_GUARDED_BY(mutex_) = 0;
  uint64_t next_bar_ FEDPRESS_GUARDED_BY(mutex_) = 0;

  bool has_news_ FEDPRESS_GUARDED_BY(mutex_) = true;
  size_t waiting_reported_ FEDPRESS_GUARDED_BY(mutex_) = 0;
  Time answered_at_ FEDPRESS_GUARDED_BY(mutex_);
  Status root_trouble_ FEDPRESS_GUARDED_BY(mutex_);
  LiveStatus status_ FEDPRESS_GUARDED_BY(mutex_);
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_RELAY_RELAY_LOOP_H_
