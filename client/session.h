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
#include "client/held_model.h"
#include "client/open_task.h"
#include "client/outbox.h"
#include "client/state_folder.h"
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

  // With `wait`, the answer is a task or "finished".
  Result<Answer> CheckIn(bool wait, const std::stop_token& stop);

  Status FetchInto(OpenTask& task, Model& weights, const std::stop_token& stop);
  Result<Receipt> Submit(OpenTask& task, const Model& weights, const Report& report,
                         const std::stop_token& stop);

  // These end the task, if it is still the open one and no update of it is pending. Leave keeps it
  // for later if there is a state folder, and otherwise gives it back too.
  void GiveBack(const OpenTask& task);
  void Leave(const OpenTask& task);

  CallStops& stops() { return stops_; }

 private:
  Session(ClientOptions options, std::string capabilities, StateFolder folder);

  void Restore();
  void SaveTask() const;
  Result<bool> IsStillOpen(OpenTask& task, const RetryPolicy& retry, const std::stop_token& stop);
  Result<v1::CheckInResponse> Poll(bool wait, const RetryPolicy& retry,
                                   const std::stop_token& stop);
  Status Accept(v1::Task offer);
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
  Outbox outbox_;  // What it holds is settled before anything else is done.
  bool last_round_is_behind_ = false;
  std::shared_ptr<OpenTask> task_;
  bool task_is_with_app_ = false;

  std::jthread watcher_;  // Last, so that it stops before the rest goes.
};

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_SESSION_H_
