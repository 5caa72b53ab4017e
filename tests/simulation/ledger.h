#ifndef FEDPRESS_TESTS_SIMULATION_LEDGER_H_
#define FEDPRESS_TESTS_SIMULATION_LEDGER_H_

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "server/config/job_config.h"
#include "server/modes/open_round.h"
#include "server/storage/snapshot.h"

namespace fedpress {

// What a client has made of a task.
struct SimulatedUpdate {
  uint64_t id = 0;
  std::string client;
  uint32_t round = 0;
  bool is_evaluation = false;
  float change = 0;  // Of every weight.
  int64_t examples = 0;
};

// Notes what clients and the operator were told, and holds the root's state folder to it. It does
// its own arithmetic, and takes from the server only the readers of its files.
class Ledger {
 public:
  explicit Ledger(const JobConfig& config) : config_(config) {}

  void NoteMade(const SimulatedUpdate& update) {
    entries_[update.id] = {.update = update, .rollbacks_before = rollbacks_asked_};
  }
  // `open_round` is the root's, which a stale update goes into.
  void NoteVerdict(uint64_t update_id, Verdict verdict, bool is_from_root, uint32_t open_round);
  void NoteRollbackAsked() { ++rollbacks_asked_; }

  // For a round that the server has opened, whose model clients may now have.
  Status CheckPublished(const OpenRound& round);

  // No acknowledged update is lost, none is counted twice, and the model is what they add up to.
  Status CheckFolder();

  // Of the last check.
  const std::vector<Commit>& history() const { return history_; }
  size_t spooled() const { return spooled_; }

 private:
  struct Entry {
    SimulatedUpdate update;
    bool is_acknowledged = false;
    bool is_refused = false;
    uint32_t round = 0;        // That it was acknowledged for.
    int rollbacks_before = 0;  // Those that had been asked for by then.
  };

  Status ReadHistory(const StoredFile& head);
  Status Count(const std::vector<Participant>& participants, bool is_evaluation);
  double ExpectedStep(const RoundRecord& record) const;
  bool IsInSpool(const SimulatedUpdate& update) const;
  bool IsRolledBack(const Entry& entry) const;

  const JobConfig& config_;
  std::map<uint64_t, Entry> entries_;
  int rollbacks_asked_ = 0;
  std::map<uint64_t, int> request_of_rollback_;  // By the version that it began.

  Snapshot snapshot_;
  std::vector<Commit> history_;  // Newest first.
  std::set<uint64_t> counted_;
  size_t spooled_ = 0;

  double epsilon_ = 0;
  std::map<std::string, std::set<uint64_t>>
      published_rounds_of_;  // By client; their base versions.
};

}  // namespace fedpress

#endif  // FEDPRESS_TESTS_SIMULATION_LEDGER_H_
