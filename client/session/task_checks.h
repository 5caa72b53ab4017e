#ifndef FEDPRESS_CLIENT_SESSION_TASK_CHECKS_H_
#define FEDPRESS_CLIENT_SESSION_TASK_CHECKS_H_

#include <cstdint>
#include <optional>

#include "client/session/state_folder.h"
#include "compression/manifest.h"
#include "fedpress/client.h"
#include "proto/federation.pb.h"

namespace fedpress::internal {

// Checks what a server offers against what the app has asked for. Each check fails with
// kFailedPrecondition, and changes nothing.
class TaskChecks {
 public:
  // Both arguments must outlive this.
  TaskChecks(const ClientOptions& options, const StateFolder& folder);

  Status CheckKindOf(const v1::Task& task) const;
  Status CheckModel(const Manifest& manifest) const;

  // An evaluation has no privacy terms of its own, and is judged by those of its job's training.
  Status CheckPrivacyOf(const v1::Task& task) const;

  // Keeps the terms of a task that has passed, if an evaluation may need them. The folder must have
  // switched to the task's job.
  void NoteAccepted(const v1::Task& task);

 private:
  struct Terms {
    uint64_t job_id = 0;
    v1::Privacy privacy;
  };

  const ClientOptions& options_;
  const StateFolder& folder_;
  std::optional<Terms> last_training_;
};

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_SESSION_TASK_CHECKS_H_
