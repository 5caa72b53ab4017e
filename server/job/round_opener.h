#ifndef FEDPRESS_SERVER_JOB_ROUND_OPENER_H_
#define FEDPRESS_SERVER_JOB_ROUND_OPENER_H_

#include <functional>
#include <memory>
#include <set>
#include <utility>
#include <vector>

#include "server/config/job_config.h"
#include "server/modes/round_mode.h"
#include "server/transfer/downloads.h"

namespace fedpress {

// Publishes the open round, and opens it in the scheduler with the updates that are already spooled
// for it. For the thread that runs the job.
class RoundOpener {
 public:
  // Told of each round, and of the versions whose tasks may still deliver.
  using Listener =
      std::function<void(const std::shared_ptr<const OpenRound>&, const std::set<uint64_t>&)>;

  // All must outlive this.
  RoundOpener(const JobConfig& config, const Store& store, Scheduler& scheduler,
              Downloads& downloads, const RoundModes& modes, CurrentRound& current,
              spdlog::logger& log, Listener on_opened)
      : config_(config),
        store_(store),
        scheduler_(scheduler),
        downloads_(downloads),
        modes_(modes),
        current_(current),
        log_(log),
        on_opened_(std::move(on_opened)) {}

  // What the job has next, by its file and its newest commit.
  Result<OpenRound::Kind> Plan() const;

  // Opens a round on the store's head, and does not admit clients yet. An update that the disk has
  // damaged or lost is dropped.
  Status Open(OpenRound::Kind kind);

  // The first takes up a head that has changed by other means than a commit here. The others
  // bracket a round's commit.
  void LoadHead() { downloads_.Load(); }
  void BeforeCommit(PreparedCommit& next) { downloads_.AddPatch(next, round()->seed); }
  void AfterCommit() { downloads_.Advance(); }

  std::shared_ptr<const OpenRound> round() const { return current_.Get(); }

 private:
  std::shared_ptr<const OpenRound> Describe(OpenRound::Kind kind) const;
  Status OpenInScheduler(const OpenRound& round, std::set<uint64_t>& versions);
  Status ReadSpool(Scheduler::Opening& opening);
  void NoteVanished(const Scheduler::Opening& opening);

  const JobConfig& config_;
  const Store& store_;
  Scheduler& scheduler_;
  Downloads& downloads_;
  const RoundModes& modes_;
  CurrentRound& current_;
  spdlog::logger& log_;
  const Listener on_opened_;

  std::vector<Absence> lost_;  // By the open round, however often it is opened.
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_JOB_ROUND_OPENER_H_
