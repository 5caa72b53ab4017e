#ifndef FEDPRESS_SERVER_MODES_SECURE_MODE_H_
#define FEDPRESS_SERVER_MODES_SECURE_MODE_H_

#include <optional>

#include "server/modes/plain_mode.h"
#include "server/modes/privacy/secure_exchange.h"

namespace fedpress {

// A training round under secure aggregation. The scheduler gathers clients' keys in the place of
// their updates, and the protocol's other steps run when it has closed.
class SecureMode final : public PlainMode {
 public:
  // All must outlive this.
  SecureMode(const JobConfig& config, const Store& store, Scheduler& scheduler, ThreadPool& pool,
             Clock& clock, Telemetry& telemetry, SecureExchange& exchange)
      : PlainMode(config, store, scheduler, pool, clock, telemetry), exchange_(exchange) {}

  Status Recover() override;
  Status Configure(Scheduler::Opening& opening) override;
  bool SpoolsUpdates() const override { return false; }
  void OnOpened() override;
  void Tick(Time now) override { exchange_.long_polls().Tick(now); }
  Result<UploadTarget> Receive(const OpenRound& round, uint64_t version,
                               Participant& from) override;
  Result<std::optional<PreparedCommit>> Close(ClosedRound& closed,
                                              const KeepWaiting& keep_waiting) override;

 private:
  Result<std::optional<PreparedCommit>> GiveUp(const Status& why, const ClosedRound& closed);
  void WarnOfOpenReports(const RoundRecord& record);

  SecureExchange& exchange_;
  bool has_warned_ = false;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_MODES_SECURE_MODE_H_
