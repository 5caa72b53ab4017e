#ifndef FEDPRESS_SERVER_API_CLIENT_API_H_
#define FEDPRESS_SERVER_API_CLIENT_API_H_

#include <algorithm>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <variant>
#include <vector>

#include "server/api/caller.h"
#include "server/api/publish_api.h"
#include "server/auth/task_tokens.h"
#include "server/job/round_driver.h"
#include "server/modes/privacy/secure_exchange.h"
#include "server/system/executor.h"
#include "server/telemetry/telemetry.h"
#include "server/transfer/downloads.h"

namespace fedpress {

struct Offer {
  std::shared_ptr<const OpenRound> round;
  std::string token;
  std::shared_ptr<const Terms> terms;
  uint64_t edition = 0;
  uint64_t download_bytes = 0;
  Milliseconds time_left{0};
  uint64_t seed = 0;
  bool is_last = false;
  std::string short_capabilities;

  // For an app that has shipped a first model. Each id is 0 if that part would be of no use.
  FirstModelIds first_model;
  uint64_t bytes_from_first_model = 0;
};

struct NoTaskYet {
  Milliseconds come_back_after{0};
  bool is_paced = false;  // Otherwise that is only for a client that does not wait in long polls.
};
struct JobFinished {};
using CheckInAnswer = std::variant<Offer, NoTaskYet, JobFinished>;

struct TaskState {
  bool cancelled = false;
  Milliseconds time_left{0};
};

// For a client that waits at several jobs. It can take only one task, so `claim` is asked the
// moment that it is drawn, under a lock.
struct OtherJobs {
  std::function<bool()> claim;
  size_t ahead = 0;  // Those with an earlier turn.
};

// What a client asks of a job, in plain types; its updates go to the UploadGate. No call waits.
// Thread-safe.
class ClientApi {
 public:
  // All must outlive this. `secure` is null without secure aggregation.
  ClientApi(const JobConfig& config, const JobRecord& job, const TaskTokens& tokens,
            const CurrentRound& current, Scheduler& scheduler, Downloads& downloads,
            PublishApi& published, SecureExchange* secure, RoundDriver& driver, Executor& executor,
            Clock& clock, Telemetry& telemetry)
      : config_(config),
        has_sums_(std::ranges::count(job.tensors, Role::kSum, &TensorSlot::role) > 0),
        tokens_(tokens),
        current_(current),
        scheduler_(scheduler),
        downloads_(downloads),
        published_(published),
        secure_(secure),
        driver_(driver),
        executor_(executor),
        clock_(clock),
        telemetry_(telemetry) {}

  uint64_t job_id() const { return tokens_.job_id(); }
  std::optional<Scheduler::Turn> turn() const { return scheduler_.turn(); }

  // Long polls, which wait for `patience` at most.
  void CheckIn(const Caller& caller, Milliseconds patience, std::stop_token abandoned,
               Reply<CheckInAnswer> reply, std::optional<OtherJobs> others = std::nullopt);
  void Watch(const Caller& caller, Milliseconds patience, std::stop_token abandoned,
             Reply<TaskState> reply);
  // `request` gets its version and its client from `caller`.
  void Secure(const Caller& caller, SecureExchange::Request request, Milliseconds patience,
              const std::stop_token& abandoned, const Reply<SecureExchange::Response>& reply);

  // Replies once the model is encoded for this client.
  void OpenDownload(const Caller& caller, DownloadRequest request, Reply<Download> reply);

  // `reason` is the client's own text, and may be empty.
  Status Release(const Caller& caller, std::string_view reason = {});

  // Renews the lease of a task whose transfer is moving.
  void KeepPlace(const Caller& caller);

 private:
  void PostFor(const Caller& caller, Executor::Work work);
  void WhenEncoded(const Caller& caller, bool has_first_model, const OpenRound& round,
                   Executor::Work work);
  Result<Capabilities> CheckEligible(const Caller& caller);
  Result<CheckInAnswer> Answer(const Caller& caller, const Capabilities& able,
                               Scheduler::Answer answer,
                               const std::shared_ptr<const OpenRound>& round);
  Result<Download> Pack(const Caller& caller, const DownloadRequest& request,
                        const OpenRound& round);
  void PollSecure(const std::shared_ptr<const SecureExchange::Request>& request, Time until,
                  const std::stop_token& abandoned, const Reply<SecureExchange::Response>& reply);

  const JobConfig& config_;
  const bool has_sums_;
  const TaskTokens& tokens_;
  const CurrentRound& current_;
  Scheduler& scheduler_;
  Downloads& downloads_;
  PublishApi& published_;
  SecureExchange* const secure_;
  RoundDriver& driver_;
  Executor& executor_;
  Clock& clock_;
  Telemetry& telemetry_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_API_CLIENT_API_H_
