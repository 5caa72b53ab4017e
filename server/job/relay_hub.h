#ifndef FEDPRESS_SERVER_JOB_RELAY_HUB_H_
#define FEDPRESS_SERVER_JOB_RELAY_HUB_H_

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/hash.h"
#include "core/mutex.h"
#include "schema/relay_generated.h"
#include "server/auth/task_tokens.h"
#include "server/config/job_config.h"
#include "server/modes/round_mode.h"
#include "server/scheduling/long_polls.h"
#include "server/scheduling/scheduler.h"
#include "server/storage/spool.h"
#include "server/storage/store.h"
#include "server/telemetry/telemetry.h"

namespace fedpress {

// The root's side of its relays.
//
// Relays claim the updates that they hold, by name, and each name takes a place in the scheduler
// once. When the round closes, every name is assigned to one relay, and only then do they add up.
// None of this is stored: no client has a final receipt before the commit, so after a restart the
// relays claim again.
class RelayHub {
 public:
  // All must outlive this.
  RelayHub(const JobConfig& config, const Store& store, Scheduler& scheduler,
           const TaskTokens& tokens, Clock& clock, Telemetry& telemetry)
      : config_(config),
        store_(store),
        scheduler_(scheduler),
        tokens_(tokens),
        clock_(clock),
        traffic_(telemetry.traffic()),
        log_(telemetry.log()) {}

  // What this server enforces, and never what its files may hold by now: the text of its
  // authorities and of its revocations, or nothing without TLS. No relay can join before.
  // Thread-safe.
  void SetTrust(std::vector<std::string> authorities, std::string revocations);

  bool is_in_use() const { return !config_.tls.relays.empty(); }

  // For relays. Thread-safe.
  Result<std::string> Sync(const std::string& name, ByteView bytes);
  Result<std::string> Read(ByteView bytes);
  Result<std::string> Settle(ByteView bytes);
  LongPolls& long_polls() { return long_polls_; }
  // Where the sum of this relay goes, and in what form; null if none is due.
  std::shared_ptr<const Manifest> SumManifest(uint64_t assignment, uint64_t instance);
  Scheduler& sums_scheduler() { return sums_scheduler_; }
  bool AllKnowOfFinish();
  size_t count();

  // For the thread that runs the job.
  // Once the scheduler has this round.
  void Reset(std::shared_ptr<const OpenRound> round);
  void Tick(const Scheduler::Progress& progress);
  // Once the scheduler has closed. After a failure it may be open again.
  Result<Relayed> Collect(const KeepWaiting& keep_waiting);

 private:
  struct Relay {
    std::string name;
    Time heard_at;
    size_t population = 0;
    size_t sleepers = 0;
    bool knows_of_finish = false;

    // In this round.
    std::vector<Participant> claims;
    size_t claims_tried = 0;
    size_t reserved = 0;
    size_t recent_claims = 0;  // The most in one report, halved with each later one.
    std::optional<Time> arrived_at;
    std::vector<uint32_t> assigned;
    double assigned_weight = 0;
  };

  struct Seat {
    uint64_t instance;
    uint32_t claim;
  };

  void Reserve() FEDPRESS_REQUIRES(mutex_);
  size_t PopulationOfRelays() const FEDPRESS_REQUIRES(mutex_);
  std::unique_ptr<schema::RestsT> RestsFor(const schema::SyncRequestT& request) const;
  std::unique_ptr<schema::BarsT> BarsFor(const schema::SyncRequestT& request) const;
  uint32_t Grant(uint64_t instance, Relay& relay, const schema::SyncRequestT& request)
      FEDPRESS_REQUIRES(mutex_);
  void SeatClaims(uint64_t instance, Relay& relay) FEDPRESS_REQUIRES(mutex_);
  void DropSilent(Time now) FEDPRESS_REQUIRES(mutex_);
  Result<size_t> Assign(Relayed& relayed);

  const JobConfig& config_;
  const Store& store_;
  Scheduler& scheduler_;
  const TaskTokens& tokens_;
  Clock& clock_;
  TrafficMeter& traffic_;
  spdlog::logger& log_;
  Scheduler sums_scheduler_{clock_};
  LongPolls long_polls_;
  const uint64_t rests_id_ = RandomId();

  Mutex mutex_;
  schema::SettingsT settings_ FEDPRESS_GUARDED_BY(mutex_);
  std::string revocations_ FEDPRESS_GUARDED_BY(mutex_);
  std::shared_ptr<const OpenRound> round_ FEDPRESS_GUARDED_BY(mutex_);
  size_t own_population_ FEDPRESS_GUARDED_BY(mutex_) = 0;
  Scheduler::Fleet own_fleet_ FEDPRESS_GUARDED_BY(mutex_);
  bool was_handing_out_ FEDPRESS_GUARDED_BY(mutex_) = false;
  std::map<uint64_t, Relay> relays_ FEDPRESS_GUARDED_BY(mutex_);  // By instance.
  std::map<std::string, Seat> seats_ FEDPRESS_GUARDED_BY(mutex_);
  uint64_t assignment_ FEDPRESS_GUARDED_BY(mutex_) = 0;  // While sums are due.
  bool is_collected_ FEDPRESS_GUARDED_BY(mutex_) = false;
  std::shared_ptr<const Manifest> sum_manifest_ FEDPRESS_GUARDED_BY(mutex_);
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_JOB_RELAY_HUB_H_
