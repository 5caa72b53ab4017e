#ifndef FEDPRESS_SERVER_MODES_PRIVACY_SECURE_EXCHANGE_H_
#define FEDPRESS_SERVER_MODES_PRIVACY_SECURE_EXCHANGE_H_

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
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

// What a secure round has come to.
struct SecureSum {
  const SecureServer* attempt;         // Until the exchange is reset.
  std::vector<SpooledUpdate> updates;  // The survivors', still masked.
};

// Carries secure aggregation's messages between clients and the attempt that is under way.
//
// A client's keys take the place of its update in the scheduler, so the cohort is fixed by the
// job's usual rules. The masked updates then go through a scheduler of their own. Nothing is
// acknowledged before the commit, so only the last step has to survive a restart.
class SecureExchange {
 public:
  struct Request {
    uint64_t version = 0;
    Participant from;
    uint64_t attempt = 0;
    SecureStep step = SecureStep::KEYS;
    std::string answer;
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
  // Where uploads with a token for this attempt go, and in what form; null if it takes none.
  std::shared_ptr<const Manifest> MaskedManifest(uint64_t attempt);
  Scheduler& masked_scheduler() { return masked_scheduler_; }

  // For the thread that runs the job.
  // Forgets the last attempt.
  void Reset(std::optional<SecureServer> attempt = std::nullopt);
  // The same, but takes up one that an earlier run was unmasking, and says if there is one.
  Result<bool> Resume();

  // Once the scheduler has closed. `keep_waiting` is told what for, and is false when the job
  // closes.
  Result<SecureSum> Conduct(const KeepWaiting& keep_waiting);

 private:
  struct Gathered {
    SecureServer::Member member;
    Time since;
  };

  Result<Response> Converse(const Request& request) FEDPRESS_REQUIRES(mutex_);
  Result<Response> Join(const Request& request, const Scheduler::Placement& placement);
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

  mutable Mutex mutex_;
  uint64_t version_ FEDPRESS_GUARDED_BY(mutex_) = 0;

  std::map<std::string, Gathered> gathered_ FEDPRESS_GUARDED_BY(mutex_);
  std::optional<SecureServer> attempt_ FEDPRESS_GUARDED_BY(mutex_);
  // The attempt has ended, and its clients wait to hear what became of it.
  bool is_over_ FEDPRESS_GUARDED_BY(mutex_) = false;
  std::shared_ptr<const Manifest> masked_manifest_ FEDPRESS_GUARDED_BY(mutex_);
  LongPolls long_polls_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_MODES_PRIVACY_SECURE_EXCHANGE_H_
