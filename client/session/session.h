// What stands behind a Client and its tasks: the client's side of the protocol.

#ifndef FEDPRESS_CLIENT_SESSION_H_
#define FEDPRESS_CLIENT_SESSION_H_

#include <chrono>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

#include "client/call_stops.h"
#include "client/connection.h"
#include "client/forks.h"
#include "client/held_model.h"
#include "client/open_task.h"
#include "client/outbox.h"
#include "client/round_allowance.h"
#include "client/state_folder.h"
#include "client/task_checks.h"
#include "core/errors.h"
#include "fedpress/client.h"

namespace fedpress::internal {

// Only stops() is thread-safe. A call ends with kCancelled when its `stop` is requested, and can
// then be made again.
class Session {
 public:
  struct Answer {
    std::shared_ptr<OpenTask> task;
    bool finished = false;
    std::chrono::milliseconds come_back_after{0};
  };

  static Result<std::shared_ptr<Session>> Create(ClientOptions options);

  // Makes one of the app's calls: call(stop) calls one of the three functions below.
  template <typename Call>
  auto Run(Timeout timeout, Call call) -> decltype(call(std::stop_token())) {
    RETURN_IF_ERROR(CheckNotForked());
    SilenceCheck silence(connection_, timeout);
    auto outcome = stops_.Run(timeout, call);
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

  // Ends the task, if it is still the open one, and drops its update. Fails, and changes nothing,
  // if the server may have that update.
  Status GiveBack(const OpenTask& task);

  // The app has let go of the task. It is given back, unless it has an update to deliver or a state
  // folder keeps it for later.
  void Leave(const OpenTask& task);

  void Log(LogLevel level, std::string_view message) const;
  CallStops& stops() { return stops_; }

 private:
  Session(ClientOptions options, std::string capabilities, StateFolder folder);

  void Restore();
  void SaveTask() const;
  Result<v1::CheckInResponse> Poll(bool wait, const RetryPolicy& retry,
                                   const std::stop_token& stop);
  Status CheckOffer(const v1::Task& offer);
  Status Accept(v1::Task offer, const std::stop_token& stop);
  Status ResumeTask(const RetryPolicy& retry, const std::stop_token& stop);
  void Release(std::string_view reason, const std::stop_token& stop);
  bool IsTaskOfAnotherName(const Status& answer, const std::stop_token& stop);
  Report WithFiniteMetrics(Report report) const;
  void OnServerSilent();
  void RememberWorkingCredentials();
  Status Download(OpenTask& task, const Model& weights, const std::stop_token& stop);
  Status Settle(const RetryPolicy& retry, bool until_final, const std::stop_token& stop);
  void EndTask(std::optional<Receipt> receipt);
  Status CheckUsable(const OpenTask& task) const;
  bool AwaitsFinalReceipt() const { return outbox_.has_update() && task_->receipt; }

  const ClientOptions options_;
  const RetryPolicy retry_;
  const std::string capabilities_;
  Connection connection_;
  CallStops stops_;

  StateFolder folder_;
  HeldModel model_;
  TaskChecks checks_;
  RoundAllowance allowance_;
  Outbox outbox_;  // What it holds is settled before anything else is done.
  bool folder_knows_credentials_work_ = false;
  bool last_round_is_behind_ = false;
  std::shared_ptr<OpenTask> task_;
  bool task_is_with_app_ = false;

  std::jthread watcher_;  // Last, so that it stops before the rest goes.
};

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_SESSION_H_
