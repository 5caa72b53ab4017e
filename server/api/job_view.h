#ifndef FEDPRESS_SERVER_API_JOB_VIEW_H_
#define FEDPRESS_SERVER_API_JOB_VIEW_H_

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "server/job/relay_hub.h"
#include "server/job/round_driver.h"
#include "server/transfer/downloads.h"

namespace fedpress {

// What a monitor may read of a running job. Thread-safe.
class JobView {
 public:
  // All must outlive this.
  JobView(const JobConfig& config, const CurrentRound& current, const Store& store,
          Scheduler& scheduler, RelayHub& relays, Downloads& downloads, const RoundDriver& driver,
          Telemetry& telemetry)
      : config_(config),
        current_(current),
        store_(store),
        scheduler_(scheduler),
        relays_(relays),
        downloads_(downloads),
        driver_(driver),
        telemetry_(telemetry) {}

  const JobConfig& config() const { return config_; }
  std::shared_ptr<const OpenRound> round() const { return current_.Get(); }
  const ModelView& fixed_tensors() const { return store_.fixed(); }
  std::vector<Scheduler::Presence> clients() const { return scheduler_.Present(); }
  std::deque<Refusal> refusals() const { return telemetry_.refusals(); }

  Status CheckServing() const { return driver_.CheckServing(); }
  // Not OK once a stored model has changed under the job, which then commits nothing more.
  Status damage() const { return store_.damage(); }
  LiveStatus status() const { return driver_.status(); }
  bool finished() const { return driver_.status().finished; }
  bool EveryoneKnowsOfFinish() const {
    return scheduler_.EveryoneKnowsOfFinish() && relays_.AllKnowOfFinish();
  }

  MetricFamilies CollectMetrics() const;

  // The terms that most tasks have had or, before the first, those of a client with every codec.
  Result<CodecUsage::Entry> MainUsage() const;

 private:
  const JobConfig& config_;
  const CurrentRound& current_;
  const Store& store_;
  Scheduler& scheduler_;
  RelayHub& relays_;
  Downloads& downloads_;
  const RoundDriver& driver_;
  Telemetry& telemetry_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_API_JOB_VIEW_H_
