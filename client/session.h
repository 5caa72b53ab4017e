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

// Only Cancel() and cancelled() are thread-safe.
class Session {
 public:
  static Result<std::shared_ptr<Session>> Create(ClientOptions options);

  // Null once the job is finished.
  Result<std::shared_ptr<OpenTask>> NextTask();

  Status FetchInto(OpenTask& task, Model& weights);
  Result<Receipt> Submit(OpenTask& task, const Model& weights, const Report& report);

  // Ends the task, if it is still the open one, and gives it back if it was not delivered.
  void Close(const OpenTask& task);

  void Cancel() { stop_.request_stop(); }
  bool cancelled() const { return stop_.stop_requested(); }

 private:
  // An encoded update whose fate is unknown. The residuals depend on it, so it is settled before
  // anything else is done.
  struct Pending {
    std::shared_ptr<OpenTask> task;
    v1::UploadHeader header;
  };

  Session(ClientOptions options, std::string capabilities);

  Result<v1::CheckInResponse> CheckIn();
  Result<std::shared_ptr<OpenTask>> Open(v1::Task offer);
  void Watch(OpenTask& task, const std::stop_token& stop);
  Status Download(OpenTask& task);
  Status Settle();
  void Conclude(OpenTask& task, Receipt receipt);
  Status CheckUsable(const OpenTask& task) const;

  const CodecRegistry registry_;
  const RetryPolicy retry_;
  const std::string capabilities_;
  Connection connection_;
  std::stop_source stop_;

  uint64_t job_id_ = 0;
  bool last_round_is_behind_ = false;
  HeldModel model_;
  UpdateEncoder encoder_;
  std::optional<Pending> pending_;
  std::shared_ptr<OpenTask> task_;
  std::jthread watcher_;  // Last, so that it stops before the rest goes.
};

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_SESSION_H_
