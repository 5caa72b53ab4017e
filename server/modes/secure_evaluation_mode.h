#ifndef FEDPRESS_SERVER_MODES_SECURE_EVALUATION_MODE_H_
#define FEDPRESS_SERVER_MODES_SECURE_EVALUATION_MODE_H_

#include "privacy/neighbourhood.h"
#include "server/modes/evaluation_mode.h"
#include "server/modes/privacy/secure_exchange.h"

namespace fedpress {

// An evaluation whose clients' reports are summed securely. Clients with an older SDK take their
// places as before, and report openly.
//
// It has one attempt only. A second would hold training up, and its sum could be set against the
// first.
class SecureEvaluationMode final : public EvaluationMode {
 public:
  // All must outlive this. The job's SecureMode tells `exchange` of each round that opens.
  SecureEvaluationMode(const JobConfig& config, const Store& store, Clock& clock,
                       Telemetry& telemetry, SecureExchange& exchange)
      : EvaluationMode(config.evaluation, config.hooks.channel.get(), store, clock, telemetry),
        fewest_in_sum_(FewestInSum(config.privacy.smallest_evaluation)),
        exchange_(exchange) {}

  Status Configure(Scheduler::Opening& opening) override { return exchange_.Configure(opening); }
  bool SpoolsUpdates() const override { return false; }

 private:
  Status CollectReports(const ClosedRound& closed, const KeepWaiting& keep_waiting,
                        Evaluation& evaluation) override;
  Status Conduct(const KeepWaiting& keep_waiting);

  const uint32_t fewest_in_sum_;  // As the tasks promise.
  SecureExchange& exchange_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_MODES_SECURE_EVALUATION_MODE_H_
