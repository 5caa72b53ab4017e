#ifndef FEDPRESS_SERVER_MODES_ROUND_MODE_H_
#define FEDPRESS_SERVER_MODES_ROUND_MODE_H_

#include <algorithm>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "server/modes/open_round.h"
#include "server/scheduling/scheduler.h"
#include "server/storage/spool.h"
#include "server/storage/store.h"

namespace fedpress {

// To be called every few milliseconds while the job's thread waits for `what`, so that clients are
// still answered and `status` is true. It returns false once the job is closing.
using KeepWaiting = std::function<bool(const std::string& what)>;

// What relays have added to a round.
struct Relayed {
  // Keeps the order of names.
  void AddParticipantsTo(std::vector<Participant>& others) const {
    others.insert(others.end(), participants.begin(), participants.end());
    std::ranges::sort(others, {}, &Participant::name);
  }

  std::vector<Participant> participants;
  std::vector<std::pair<SpooledUpdate, double>> sums;  // Each a mean, with its total weight.
};

// A round that takes no more updates.
struct ClosedRound {
  Time opened_at;
  Time first_task_at;
  Time closed_at;  // A mode moves this on, if it has more to collect.
  Scheduler::Progress progress;
  Relayed relayed;
};

// Where an upload goes, and in what form.
struct UploadTarget {
  Scheduler* scheduler = nullptr;            // If not the job's own.
  std::shared_ptr<const Manifest> manifest;  // If not the one that the client has negotiated.
  bool has_frames = true;
};

// What differs between a plain, a secure and an evaluation round. All but Receive are for the
// thread that runs the job, and are listed in the order in which it calls them.
class RoundMode {
 public:
  virtual ~RoundMode() = default;

  // Reads from the history what the mode has to know, at the start and after a rollback.
  virtual Status Recover() { return {}; }

  // Completes what the scheduler is told of a round of this mode.
  virtual Status Configure(Scheduler::Opening& /*opening*/) { return {}; }
  // Whether the scheduler's updates are files in the spool.
  virtual bool SpoolsUpdates() const { return true; }

  // Any round has been opened, or opened again, whatever its mode.
  virtual void OnOpened() {}

  // What must come before the first task. After a failure it is called again.
  virtual Status Begin(const KeepWaiting& keep_waiting) = 0;

  // Called every few milliseconds, whichever round is open.
  virtual void Tick(Time /*now*/) {}

  // For any thread. Says where an update to a task on `version` goes, and takes out of `from` what
  // the job must not keep.
  virtual Result<UploadTarget> Receive(const OpenRound& round, uint64_t version,
                                       Participant& from) = 0;

  // The round's commit, or nothing if the round has to start again. Fails with kDataLoss if the
  // spool is damaged. After any failure it may be called again.
  virtual Result<std::optional<PreparedCommit>> Close(ClosedRound& closed,
                                                      const KeepWaiting& keep_waiting) = 0;

  // That commit is now the store's head.
  virtual void OnCommitted(const ClosedRound& closed, Time prepared_at) = 0;
};

// A job's modes.
struct RoundModes {
  // Once the server evaluates alone, or has finished, only train tasks are still out.
  RoundMode& OfTasks(const OpenRound& round, uint64_t version) const {
    return round.is_evaluation() && round.version == version ? *evaluation : *training;
  }

  std::unique_ptr<RoundMode> training;
  std::unique_ptr<RoundMode> evaluation;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_MODES_ROUND_MODE_H_
