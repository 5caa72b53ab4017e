// What stands behind a Client and its tasks: the client's side of the protocol.

#ifndef FEDPRESS_CLIENT_SESSION_H_
#define FEDPRESS_CLIENT_SESSION_H_

#include <atomic>
#include <chrono>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

#include "client/connection.h"
#include "client/held_model.h"
#include "client/state_folder.h"
#include "client/update_encoder.h"
#include "fedpress/client.h"

namespace fedpress::internal {

struct OpenTask {
  bool EndedTheJob() const { return round_closed && offer.round() == offer.rounds(); }

  v1::Task offer;
  Config config;
  std::vector<TensorInfo> tensors;
  uint64_t download_bytes = 0;
  bool handed = false;  // The app has the weights.
  std::optional<Receipt> receipt;

  // The watcher's thread sets these.
  std::atomic<bool> round_closed = false;
  std::atomic<std::chrono::steady_clock::time_point> deadline;
};

// Only Cancel() and cancellation() are thread-safe. A call ends with kCancelled when its `stop` is
// requested, and can then be made again.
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

  void Cancel() { cancel_.request_stop(); }
  std::stop_token cancellation() const { return cancel_.get_token(); }

 private:
  Session(ClientOptions options, std::string capabilities, StateFolder folder);

  void Restore();
  void SaveTask() const;
  Result<bool> IsStillOpen(OpenTask& task, const RetryPolicy& retry, const std::stop_token& stop);
  Result<v1::CheckInResponse> Poll(bool wait, const RetryPolicy& retry,
                                   const std::stop_token& stop);
  Status Accept(v1::Task offer);
  std::shared_ptr<OpenTask> Describe(v1::Task offer) const;
  Status Renew(OpenTask& task, bool at_once, const std::stop_token& stop);
  void StartWatching();
  Status Download(OpenTask& task, const Model& weights, const std::stop_token& stop);
  Status Settle(const RetryPolicy& retry, const std::stop_token& stop);
  Result<v1::Receipt> Upload(const std::stop_token& stop);
  void EndTask(std::optional<Receipt> receipt);
  Status CheckUsable(const OpenTask& task) const;

  const ClientOptions options_;
  const RetryPolicy retry_;
  const std::string capabilities_;
  Connection connection_;
  std::stop_source cancel_;

  StateFolder folder_;
  HeldModel model_;
  UpdateEncoder encoder_;
  bool last_round_is_behind_ = false;
  std::shared_ptr<OpenTask> task_;
  bool task_is_with_app_ = false;

  // The open task's update, while its fate is unknown. The residuals depend on that, so it is
  // settled before anything else is done.
  std::optional<v1::UploadHeader> pending_;

  std::jthread watcher_;  // Last, so that it stops before the rest goes.
};

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_SESSION_H_
