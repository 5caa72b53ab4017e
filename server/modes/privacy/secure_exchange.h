#ifndef FEDPRESS_SERVER_MODES_PRIVACY_SECURE_EXCHANGE_H_
#define FEDPRESS_SERVER_MODES_PRIVACY_SECURE_EXCHANGE_H_

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <stop_token>
#include <string>
#include <variant>
#include <vector>

#include "core/mutex.h"
#include "privacy/secure_server.h"
#include "server/config/job_config.h"
#include "server/modes/round_mode.h"
#include "server/scheduling/long_polls.h"
#include "server/storage/spool.h"
#include "server/storage/store.h"

namespace fedpress {

// Carries secure aggregation's messages between clients and the attempt that is under way.
//
// A client's keys take the place of its update in the scheduler, so the cohort is fixed by the
// job's usual rules. The masked updates then go through a scheduler of their own. Nothing is
// acknowledged before the commit, so only the last step has to survive a restart. An evaluation
// goes the same way, with no tensors.
class SecureExchange {
 public:
  struct Request {
    uint64_t version = 0;
    Participant from;
    uint64_t attempt = 0;
    SecureStep step = SecureStep::KEYS;
    std::string answer;
    bool offers_report = false;   // `from` then has the names of its metrics, with no values.
    bool has_other_jobs = false;  // It is then let go if the round does not fill in round_timeout.
  };

  struct Wait {
    uint64_t generation;  // For Hold.
  };
  struct Again {};
  struct Prompt {
    std::string bytes;
    uint64_t upload_version;  // If not 0, the caller adds a token for it.
    std::string upload_token;
  };
  using Response = std::variant<Wait, Again, Prompt, Verdict>;

  // All must outlive this.
  SecureExchange(const JobConfig& config, const Store& store, Scheduler& scheduler, Clock& clock)
      : config_(config), store_(store), scheduler_(scheduler), clock_(clock) {}

  // For clients. Thread-safe.
  Result<Response> Exchange(const Request& request);
  LongPolls& long_polls() { return long_polls_; }
  // Where uploads with a token for this attempt go; nothing if it takes none.
  struct MaskedTarget {
    UploadTarget upload;
    size_t tallies = 0;
  };
  std::optional<MaskedTarget> TargetOf(uint64_t attempt);
  Scheduler& masked_scheduler() { return masked_scheduler_; }

  // For the thread that runs the job.
  // At the start, and after a rollback.
  void Recover() { opened_version_ = 0; }

  // Before and after the scheduler opens a round; the first only for a secure one. The last attempt
  // is forgotten, unless an earlier run was unmasking it: then the round opens closed.
  Status Configure(Scheduler::Opening& opening);
  void OnOpened();

  // The clients that Conduct would begin or go on with.
  size_t cohort() const;

  // Those whose sum the attempt has asked to unmask, in order of name; or none, if it has not.
  std::vector<Participant> Exposed() const;

  // Takes the attempt to its end, once the scheduler has closed. `keep_waiting` is told what for,
  // and is false when the job closes, which gives kCancelled. Any other outcome is final: until
  // another round opens, it is only given again.
  Status Conduct(const KeepWaiting& keep_waiting);

  // These two need Conduct to have succeeded. The updates are still masked. Only kDataLoss means
  // that they are gone; any other failure may pass.
  const SecureServer& attempt() const;
  Result<std::vector<SpooledUpdate>> SurvivorsUpdates() const;

 private:
  struct Gathered {
    SecureServer::Member member;
    Time since;
  };

  struct Purpose {
    uint64_t version = 0;
    uint32_t round = 0;
    bool is_evaluation = false;
  };

  void Reset(std::optional<SecureServer> attempt);
  Result<Response> Converse(const Request& request) FEDPRESS_REQUIRES(mutex_);
  Result<Response> Join(const Request& request, const Scheduler::Placement& placement);
  Status RunSteps(const KeepWaiting& keep_waiting);
  bool AwaitAnswers(SecureStep step, const KeepWaiting& keep_waiting);
  bool AwaitUploads(const KeepWaiting& keep_waiting);
  Result<std::vector<SpooledUpdate>> MaskedUpdates(uint64_t attempt) const
      FEDPRESS_REQUIRES(mutex_);
  Status Advance() FEDPRESS_REQUIRES(mutex_);
  void OpenForUploads() FEDPRESS_REQUIRES(mutex_);

  const JobConfig& config_;
  const Store& store_;
  Scheduler& scheduler_;
  Clock& clock_;
  Scheduler masked_scheduler_{clock_};

  // The job's thread's.
  Purpose next_;
  uint64_t opened_version_ = 0;
  bool has_resumed_ = false;
  std::set<std::string> exposed_;
  std::optional<Status> outcome_;

  mutable Mutex mutex_;
  Purpose purpose_ FEDPRESS_GUARDED_BY(mutex_);

  std::map<std::string, Gathered> gathered_ FEDPRESS_GUARDED_BY(mutex_);
  std::optional<SecureServer> attempt_ FEDPRESS_GUARDED_BY(mutex_);
  // The attempt has ended, and its clients wait to hear what became of it.
  bool is_over_ FEDPRESS_GUARDED_BY(mutex_) = false;
  std::shared_ptr<const Manifest> masked_manifest_ FEDPRESS_GUARDED_BY(mutex_);
  LongPolls long_polls_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_MODES_PRIVACY_SECURE_EXCHANGE_H_
