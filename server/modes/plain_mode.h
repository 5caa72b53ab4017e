#ifndef FEDPRESS_SERVER_MODES_PLAIN_MODE_H_
#define FEDPRESS_SERVER_MODES_PLAIN_MODE_H_

#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "server/aggregation/external_rule.h"
#include "server/config/job_config.h"
#include "server/modes/lateness_watch.h"
#include "server/modes/privacy/participation.h"
#include "server/modes/round_mode.h"
#include "server/telemetry/round_log.h"
#include "server/telemetry/telemetry.h"

namespace fedpress {

class SecureServer;

// A training round whose updates the server can read, with or without differential privacy.
class PlainMode : public RoundMode {
 public:
  // All must outlive this.
  PlainMode(const JobConfig& config, const Store& store, Scheduler& scheduler, ThreadPool& pool,
            Clock& clock, Telemetry& telemetry)
      : config_(config),
        store_(store),
        telemetry_(telemetry),
        clock_(clock),
        pool_(pool),
        participation_(config, scheduler) {}

  Status Recover() override;
  Status Configure(Scheduler::Opening& opening) override;
  void OnOpened() override { reservation_.reset(); }
  Status Begin(const KeepWaiting& keep_waiting) override;
  Result<UploadTarget> Receive(const OpenRound& round, uint64_t version,
                               Participant& from) override;
  Result<std::optional<PreparedCommit>> Close(ClosedRound& closed,
                                              const KeepWaiting& keep_waiting) override;
  void OnCommitted(const ClosedRound& closed, Time prepared_at) override;

 protected:
  // Folds the updates, which are masked if there is a `secure` attempt. A round without a usable
  // result gives a commit too, with the failure in its record.
  Result<PreparedCommit> Combine(const std::vector<SpooledUpdate>& updates,
                                 const SecureServer* secure, const ClosedRound& closed,
                                 const KeepWaiting& keep_waiting);

  // The commit of a round that these clients were in, and that has failed before any fold.
  Result<PreparedCommit> Fail(std::vector<Participant> participants, std::string why,
                              const ClosedRound& closed);

  const JobConfig& config_;
  const Store& store_;
  Telemetry& telemetry_;
  Clock& clock_;

 private:
  // One committed round, as far as stale updates need it.
  struct PastRound {
    uint32_t round;
    uint64_t base_version;
    std::vector<Participant> participants;
  };

  std::map<uint64_t, Scheduler::Tasks> EarlierTasks() const;
  Result<Reservation> TakeReservation();
  RoundRecord BeginRecord(std::vector<Participant> participants, const ClosedRound& closed) const;
  Result<PreparedCommit> Conclude(Reservation reservation, RoundRecord record,
                                  std::optional<PrivacySpent> account,
                                  const ClosedRound& closed) const;
  Status ChooseDraw(Scheduler::Opening& opening) const;
  Status Aggregate(std::vector<Member> members, RoundRecord& record, Reservation& reservation,
                   const KeepWaiting& keep_waiting) const;
  Result<ExternalResult> RunUsersRule(const FoldInput& input, uint32_t round,
                                      const KeepWaiting& keep_waiting) const;
  void WarnOfLateness(const RoundRecord& record);

  ThreadPool& pool_;
  std::optional<Reservation> reservation_;
  std::deque<PastRound> past_;             // The last max_staleness, oldest first.
  std::optional<uint64_t> first_version_;  // Of this run.
  Participation participation_;
  LatenessWatch lateness_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_MODES_PLAIN_MODE_H_
