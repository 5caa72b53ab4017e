// What a client holds of the jobs that it works for. One is current, and the others wait for their
// next task: in the state folder, or without one in memory.

#ifndef FEDPRESS_CLIENT_SESSION_HELD_JOBS_H_
#define FEDPRESS_CLIENT_SESSION_HELD_JOBS_H_

#include <map>
#include <memory>
#include <string>

#include "client/session/held_model.h"
#include "client/session/outbox.h"

namespace fedpress::internal {

class HeldJobs {
 public:
  // Starts with the folder's current job. All arguments must outlive this.
  HeldJobs(const ClientOptions& options, StateFolder& folder, RoundLimit& round_limit);

  // These are of the current job, and good until Enter. The name is empty unless a server has said.
  const std::string& name() const { return current_->name; }
  HeldModel& model() const { return current_->model; }
  Outbox& outbox() const { return current_->outbox; }

  // Reads the model's values and the residuals. They are as large as the model, so a client loads
  // them only once it has a task.
  void Load();

  // Makes this job the current one, loaded. The one before is kept, unless this one has taken its
  // name and so replaced it. There must be no open task.
  Status Enter(uint64_t id, const std::string& name);

 private:
  struct Job {
    Job(const ClientOptions& options, const StateFolder& folder, FrozenCache& frozen,
        RoundLimit& round_limit);

    std::string name;
    HeldModel model;
    Outbox outbox;
    bool is_loaded = false;
  };

  void Switch(uint64_t id, bool keeps_current);

  const ClientOptions& options_;
  StateFolder& folder_;
  RoundLimit& round_limit_;
  FrozenCache frozen_{folder_};
  std::unique_ptr<Job> current_;
  std::map<uint64_t, std::unique_ptr<Job>> in_memory_;  // The others, by id.
};

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_SESSION_HELD_JOBS_H_
