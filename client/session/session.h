// What stands behind a Client and its tasks: the client's side of the protocol, over any
// transport.

#ifndef FEDPRESS_CLIENT_SESSION_SESSION_H_
#define FEDPRESS_CLIENT_SESSION_SESSION_H_

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "client/session/call_canceller.h"
#include "client/session/held_jobs.h"
#include "client/session/open_task.h"
#include "client/session/published_copy.h"
#include "client/session/retry.h"
#include "client/session/round_limit.h"
#include "client/session/state_folder.h"
#include "client/session/task_checks.h"
#include "client/transport/transport.h"
#include "core/errors.h"
#include "core/thread.h"
#include "fedpress/client.h"

namespace fedpress::internal {

// Only canceller() is thread-safe. A call ends with kCancelled when its `stop` is requested, and
// can then be made again.
class Session {
 public:
  struct Answer {
    std::shared_ptr<OpenTask> task;
    bool finished = false;
    std::chrono::milliseconds come_back_after{0};
  };

  using TransportFactory = std::function<Result<std::unique_ptr<Transport>>(const ClientOptions&)>;

  // Calls `make_transport` once, after the options have passed their checks and the state folder
  // is open.
  static Result<std::unique_ptr<Session>> Create(ClientOptions options,
                                                 const TransportFactory& make_transport);

  // Makes one of the app's calls, under its timeout. call(stop) calls one that takes a `stop`.
  template <typename Call>
  auto Run(Timeout timeout, Call call) -> decltype(call(std::stop_token())) {
    SilenceCheck silence(*transport_, timeout);
    auto outcome = canceller_.Run(timeout, call);
    if (CodeOf(outcome) == StatusCode::kDeadlineExceeded && silence.MoveOnIfSilent())
      OnServerSilent();
    RememberWorkingCredentials();
    return outcome;
  }

  // With `wait`, the answer is a task or "finished".
  Result<Answer> CheckIn(bool wait, const std::stop_token& stop);

  Status FetchInto(OpenTask& task, Model& weights, const std::stop_token& stop);
  Result<Receipt> Submit(OpenTask& task, const Model& weights, const Report& report,
                         const std::stop_token& stop);

  // The copy lasts as long as this. Without a name, the job is that of the options.
  Result<PublishedCopy*> FindModel(const std::string& named_job, const std::stop_token& stop);
  Status FetchPublished(PublishedCopy& copy, Model& weights, const std::stop_token& stop);

  // Ends the task, if it is still the open one, and drops its update. Fails, and changes nothing,
  // if the server may have that update.
  Status GiveBack(const OpenTask& task);

  // The app has let go of the task. It is given back, unless it has an update to deliver or a state
  // folder keeps it for later.
  void Leave(const OpenTask& task);

  std::optional<PendingUpdate> pending() const;
  void DiscardPending();
  uint64_t held_version() const { return model().version(); }

  void Log(LogLevel level, std::string_view message) const;
  CallCanceller& canceller() { return canceller_; }

 private:
  Session(ClientOptions options, std::string capabilities, StateFolder folder,
          std::unique_ptr<Transport> transport);

  HeldModel& model() const { return jobs_.model(); }
  // Its update is delivered before the client asks for another task.
  Outbox& outbox() const { return jobs_.outbox(); }

  void Restore();
  Result<Answer> Ask(bool wait, const RetryPolicy& retry, const std::stop_token& stop);
  void SaveTask() const;
  Result<v1::CheckInResponse> Poll(bool wait, const RetryPolicy& retry,
                                   const std::stop_token& stop);
  Result<v1::CheckInResponse> CheckInOnce(v1::CheckInRequest& request, const std::stop_token& stop);
  Status CheckIsForNamedJob(const v1::CheckInResponse& answer, const std::stop_token& stop);
  Status CheckOffer(const v1::Task& offer);
  Status Accept(v1::Task offer, const std::string& job, const std::stop_token& stop);
  Status Decline(const v1::Task& offer, const std::string& job, const Status& why);
  void ChooseBase(v1::Task& offer);
  Status ResumeTask(const RetryPolicy& retry, const std::stop_token& stop);
  void Release(std::string_view reason, const std::stop_token& stop);
  bool IsTaskForAnotherName(const Status& answer, const std::stop_token& stop);
  Report WithFiniteMetrics(Report report) const;
  void Watch();
  void OnServerSilent();
  void RememberWorkingCredentials();
  Status Download(OpenTask& task, const Model& weights, Headway& headway,
                  const std::stop_token& stop);
  // Sends the outbox's update, if any, and ends the task once the server has decided on it. With
  // `until_final`, it also waits for a relay's provisional receipt to become final.
  Status Deliver(const RetryPolicy& retry, bool until_final, const std::stop_token& stop);
  void SpareDownloads(PublishedCopy& copy, std::vector<uint32_t> missing);
  void FinishUpdate(bool accepted);
  void EndTask(std::optional<Receipt> receipt);
  Status CheckUsable(const OpenTask& task) const;
  bool AwaitsFinalReceipt() const { return outbox().has_update() && task_->receipt; }

  const ClientOptions options_;
  const RetryPolicy retry_;
  const std::string capabilities_;
  std::string short_capabilities_;  // From the last task; see v1::Task.
  const std::unique_ptr<Transport> transport_;
  CallCanceller canceller_;

  StateFolder folder_;
  TaskChecks checks_;
  RoundLimit round_limit_;
  HeldJobs jobs_;
  std::vector<uint64_t> declined_jobs_;
  std::map<std::string, PublishedCopy> published_;  // By the job's name, as it was asked for.
  bool folder_knows_credentials_work_ = false;
  bool last_round_is_over_ = false;
  std::shared_ptr<OpenTask> task_;
  bool task_is_with_app_ = false;
  // What the server last said of when to come back; nothing if it lets the client wait.
  std::chrono::milliseconds absence_{0};
  std::chrono::steady_clock::time_point come_back_at_;

  Thread watcher_;  // Last, so that it stops before the rest goes.
};

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_SESSION_SESSION_H_
