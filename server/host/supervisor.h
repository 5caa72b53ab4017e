#ifndef FEDPRESS_SERVER_HOST_SUPERVISOR_H_
#define FEDPRESS_SERVER_HOST_SUPERVISOR_H_

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/host/host.h"
#include "server/host/submissions.h"
#include "server/storage/lease.h"

namespace fedpress {

// Opens, changes and closes a root's jobs. A job that fails is closed, and the others go on.
// Thread-safe; calls take turns, and may wait for the disk.
class Supervisor {
 public:
  // A job as its admins see it.
  struct Summary : JobTable::Label {
    std::string state;
    std::string failure;
    LiveStatus live;
    bool has_relays = false;
    std::string submitted_by;
    std::string submitted_at;
  };

  // `host` and `lease`, which is null without failover, must outlive this.
  Supervisor(Host& host, JobConfig main, Lease* lease);
  ~Supervisor();

  // Opens every job. It fails only for the main one, and for its damage only if there is no other.
  Status OpenAll();

  // Closes the jobs whose files have changed under them. Fails once every job has failed.
  Status CloseDamaged();

  // Fails with kUnavailable once another server may lead. It answers from memory.
  Status CheckLeads() const;

  // These two never wait for another call. An empty name is the main job's, here and below.
  std::vector<Summary> List() const;
  Result<std::shared_ptr<const JobConfig>> ConfigOf(const std::string& name) const;

  // Fails unless a further job could have this name.
  Status CheckMayAdd(const std::string& name) const;

  // Moves the folder among the jobs' and starts the job; or fails, and leaves no job behind.
  Status Add(Submission submission);

  // Gives a submitted job a new job file, and returns the warnings. A bad one changes nothing, and
  // nor does one that is meant for a model with other hashes, if any are given.
  Result<std::vector<std::string>> Update(const std::string& name, const std::string& text,
                                          const std::string& origin,
                                          const std::vector<std::string>& model_hashes);

  Status Pause(const std::string& name);
  Status Resume(const std::string& name);  // Also one that is stopped or has failed.
  Status Stop(const std::string& name);
  Status Remove(const std::string& name);

  // For what a running job does by itself. It cannot be closed meanwhile.
  Status WithJob(const std::string& name, const std::function<Status(AdminApi&)>& act);

  // Checks `main` and the submitted jobs' files. Only if all are sound does it call `switch_host`,
  // and then reopen the jobs whose settings have changed. Returns their names. If one of those
  // does not open, all goes back to how it was.
  Result<std::vector<std::string>> Reload(
      const JobConfig& main, const std::function<Status(const HostConfig&)>& switch_host);

 private:
  struct Record {
    JobTable::Label label;
    std::optional<Submission> submission;     // Unless it is the main job.
    std::shared_ptr<const JobConfig> config;  // Null if its file cannot be read.
    std::shared_ptr<Lease> lease;
  };

  Result<Record> Find(const std::string& name) const;
  std::vector<Record> Records() const;
  void Keep(const Record& record);
  Record RecordOf(Submission submission) const;
  Status Confirm() const { return lease_ != nullptr ? lease_->Confirm() : Status(); }
  Path StateDirOf(const Record& record) const;
  bool IsRunning(const Record& record) const;

  Status OpenSubmitted(const Path& folder) FEDPRESS_REQUIRES(turn_);
  Status Open(Record record, Result<JobConfig> config) FEDPRESS_REQUIRES(turn_);
  Status Reopen(const Record& record) FEDPRESS_REQUIRES(turn_);
  Status Switch(const Record& record, JobConfig config) FEDPRESS_REQUIRES(turn_);
  Status Erase(const Record& record) FEDPRESS_REQUIRES(turn_);
  void Fail(const Record& record, const Status& why) FEDPRESS_REQUIRES(turn_);
  Status Use(const Record& record, const std::function<Status(AdminApi&)>& act)
      FEDPRESS_REQUIRES(turn_);

  Host& host_;
  Lease* const lease_;

  Mutex turn_;  // Held throughout a change.
  mutable Mutex mutex_;
  std::map<std::string, Record> records_ FEDPRESS_GUARDED_BY(mutex_);  // By composed name.
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_HOST_SUPERVISOR_H_
