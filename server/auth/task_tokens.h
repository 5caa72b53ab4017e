// Task tokens. A token is a signed statement of what was offered to whom, so the server stores
// nothing per task, and a client that trained through a restart can still deliver.

#ifndef FEDPRESS_SERVER_AUTH_TASK_TOKENS_H_
#define FEDPRESS_SERVER_AUTH_TASK_TOKENS_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "fedpress/status.h"

namespace fedpress {

// What makes a caller an admin of a job without TLS. Whoever can read the state folder has it.
std::string AdminSecret(const std::string& key);

class TaskTokens {
 public:
  TaskTokens(uint64_t job_id, std::string key) : job_id_(job_id), key_(std::move(key)) {}

  // The id of the job that a token says it is for, unchecked; 0 if it is too short to say.
  static uint64_t JobOf(std::string_view token);

  uint64_t job_id() const { return job_id_; }

  // For a task on the given model version.
  std::string Issue(const std::string& client, uint64_t version) const;

  // The task's version; 0 for a token from another job, as after the state folder was replaced.
  // Fails with kPermissionDenied for a token that was altered or issued to another client.
  Result<uint64_t> Redeem(const std::string& client, std::string_view token) const;

 private:
  uint64_t job_id_;
  std::string key_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_AUTH_TASK_TOKENS_H_
