#ifndef FEDPRESS_SERVER_MODES_EVALUATION_MODE_H_
#define FEDPRESS_SERVER_MODES_EVALUATION_MODE_H_

#include <cstdint>
#include <string>

#include "server/config/job_config.h"
#include "server/modes/evaluation.h"
#include "server/modes/round_mode.h"
#include "server/telemetry/telemetry.h"

namespace fedpress {

// Evaluates the newest model: with evaluation.command or the hook, and then on clients, which
// report metrics and send no frames. Its commit takes the place of that model's.
class EvaluationMode : public RoundMode {
 public:
  // All must outlive this.
  EvaluationMode(const EvaluationConfig& config, HookChannel* hooks, const Store& store,
                 Clock& clock, Telemetry& telemetry)
      : config_(config), hooks_(hooks), store_(store), clock_(clock), telemetry_(telemetry) {}

  Status Begin(const KeepWaiting& keep_waiting) override;
  Result<UploadTarget> Receive(const OpenRound& round, uint64_t version,
                               Participant& from) override;
  Result<std::optional<PreparedCommit>> Close(ClosedRound& closed,
                                              const KeepWaiting& keep_waiting) override;
  void OnCommitted(const ClosedRound& closed, Time prepared_at) override;

 protected:
  // Fills in the participants, once the clients' round has closed. It may be called again.
  virtual Status CollectReports(const ClosedRound& closed, const KeepWaiting& keep_waiting,
                                Evaluation& evaluation);

  // Those that clients have sent openly, in order of name.
  Result<std::vector<Participant>> OpenReports() const;

 private:
  Status EvaluateOnServer(const KeepWaiting& keep_waiting);

  const EvaluationConfig& config_;
  HookChannel* const hooks_;  // Null, unless the job has hooks.
  const Store& store_;
  Clock& clock_;
  Telemetry& telemetry_;

  // The server evaluates a model once, even if its clients' round has to open again.
  uint64_t evaluated_version_ = 0;
  ServerMetrics own_metrics_;
  std::string failure_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_MODES_EVALUATION_MODE_H_
