// A task as the SDK holds it, and its lease on a place in the round.

#ifndef FEDPRESS_CLIENT_SESSION_OPEN_TASK_H_
#define FEDPRESS_CLIENT_SESSION_OPEN_TASK_H_

#include <atomic>
#include <chrono>
#include <memory>
#include <optional>
#include <stop_token>
#include <string_view>
#include <vector>

#include "client/session/held_model.h"
#include "client/transport/transport.h"
#include "core/thread.h"
#include "fedpress/client.h"

namespace fedpress::internal {

inline bool IsTraining(const v1::Task& task) {
  return static_cast<TaskKind>(task.kind()) == TaskKind::kTrain;
}

// What to send as the client's capabilities, within the task.
inline std::string CapabilitiesFor(const v1::Task& task, const std::string& list) {
  return task.short_capabilities().empty() ? list : task.short_capabilities();
}

struct OpenTask {
  // `model` has the offer's manifest.
  OpenTask(v1::Task task, std::string job_name, const HeldModel& model, const StateFolder& folder);

  bool EndedTheJob() const { return round_closed && offer.is_last(); }

  // One attempt to renew the lease, and to learn whether the round is open. Thread-safe.
  Status Renew(Transport& transport, bool at_once, const std::stop_token& stop);

  v1::Task offer;
  std::string job;
  Path app_dir;
  Config config;
  std::vector<TensorInfo> tensors;
  uint64_t version = 0;  // The offer's, and then that of the download.
  uint64_t download_bytes = 0;
  bool resumed = false;  // The app has had it before.
  bool handed = false;   // The app has the weights.
  std::optional<Receipt> receipt;

  std::atomic<bool> given_back = false;

  // The watcher's thread sets these.
  std::atomic<bool> round_closed = false;
  std::atomic<std::chrono::steady_clock::time_point> deadline;
};

// Tells the server that the client gives up the task, so that another can have its place.
void ReleaseLease(const v1::Task& task, std::string_view reason, Transport& transport,
                  const std::stop_token& stop);

// A thread that renews the lease while the app trains, and learns at once when the round closes. If
// the app signs, the thread outlasts kUnauthenticated, since a keystore may be locked for a while.
Thread StartWatcher(std::shared_ptr<OpenTask> task, Transport& transport, std::stop_token cancel,
                    bool app_signs);

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_SESSION_OPEN_TASK_H_
