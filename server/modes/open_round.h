#ifndef FEDPRESS_SERVER_MODES_OPEN_ROUND_H_
#define FEDPRESS_SERVER_MODES_OPEN_ROUND_H_

#include <cstdint>
#include <memory>
#include <utility>

#include "core/mutex.h"
#include "server/modes/privacy/privacy_terms.h"
#include "server/scheduling/round.h"
#include "server/transfer/served_model.h"

namespace fedpress {

// What the job has open. It never changes: the job moves on by publishing another.
struct OpenRound {
  // Only the first two have tasks.
  enum class Kind : uint8_t { kTraining, kEvaluation, kServerEvaluation, kFinished };

  bool is_evaluation() const { return kind == Kind::kEvaluation; }

  Kind kind = Kind::kTraining;
  bool is_stopped = false;  // With kFinished: by an admin, and not by its file.
  uint64_t version = 0;     // What its tasks' tokens name.
  uint32_t number = 0;      // For an evaluation on clients, the round that made the model.
  uint64_t seed = 0;        // From the job's seed and the round, so that reruns agree.
  RoundRules rules;
  Config config;         // Of its tasks.
  PrivacyTerms privacy;  // Of the job's train tasks.

  // The newest commit without its past, and with its patches only if they are served.
  Commit head;
  std::shared_ptr<ServedModel> model;
};

// The one place where the open round is published. Clients, relays and the monitor all read it
// here. It is never null once the job has been recovered. Thread-safe.
class CurrentRound {
 public:
  std::shared_ptr<const OpenRound> Get() const {
    const MutexLock lock(mutex_);
    return round_;
  }

  void Publish(std::shared_ptr<const OpenRound> round) {
    const MutexLock lock(mutex_);
    round_.swap(round);
  }

 private:
  mutable Mutex mutex_;
  std::shared_ptr<const OpenRound> round_ FEDPRESS_GUARDED_BY(mutex_);
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_MODES_OPEN_ROUND_H_
