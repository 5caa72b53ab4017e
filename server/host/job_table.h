#ifndef FEDPRESS_SERVER_HOST_JOB_TABLE_H_
#define FEDPRESS_SERVER_HOST_JOB_TABLE_H_

#include <array>
#include <atomic>
#include <future>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/mutex.h"
#include "server/host/job.h"
#include "server/transfer/pieces.h"

namespace fedpress {

// A job while it runs.
struct HostedJob {
  explicit HostedJob(std::unique_ptr<Job> opened)
      : job(std::move(opened)), pieces(api().config.limits.stall_timeout) {}

  const Api& api() const { return job->api(); }
  const JobView& view() const { return job->view(); }

  const std::unique_ptr<Job> job;
  Pieces pieces;                         // For the HTTPS door.
  std::atomic<bool> is_closing = false;  // Whoever has a handle must then let go soon.
};

// Keeps a job from being closed. The last one to go destroys nothing, so any thread may drop it.
using JobHandle = std::shared_ptr<HostedJob>;

// A server's jobs, by name and by id. Thread-safe; but calls that change one job must not overlap.
class JobTable {
 public:
  // On a relay, for a job that only its root serves.
  enum class Elsewhere : uint8_t { kNo, kRunning, kEnded };

  struct Label {
    std::string name;
    uint64_t id = 0;                                 // 0 if it is not known.
    bool is_main = false;                            // The one that a client gets if it names none.
    std::shared_ptr<const Eligibility> eligibility;  // Of a job that has failed, if it is known.
    Elsewhere elsewhere = Elsewhere::kNo;
  };

  static constexpr std::array kStates = {"running",    "paused", "stopped",  "finished",
                                         "restarting", "failed", "elsewhere"};

  struct Entry : Label {
    std::string_view State() const;  // One of kStates. Only a relay's job can be elsewhere.

    JobHandle job;        // Null while it does not run,
    Status absence;       // and then this is what its clients hear.
    std::string failure;  // Why it does not run, unless that is only for a moment.
  };

  ~JobTable();

  // These fail with kUnavailable while the job does not run. An empty name is the main job's. A
  // token of no job goes to one that can say that its task is over.
  Result<JobHandle> Named(const std::string& name);
  Result<JobHandle> ForToken(std::string_view token);

  std::optional<Entry> Find(const std::string& name) const;
  std::vector<Entry> List() const;    // The main job first, and then by name.
  std::vector<Label> Labels() const;  // The same, without keeping any job from closing.

  // Starts a job, which is listed already or from now on. An earlier run must have been closed.
  void Run(Label label, std::unique_ptr<Job> job);

  // Lists the job as absent, waits until no call is using it, and destroys it.
  void Close(const Label& label, Status absence, std::string failure = "");
  void Remove(const std::string& name);

  // Until this is called, jobs are listed but their loops do not run. See Job::Start.
  void Start(const std::string& address);

  // These apply to the jobs of now and of later. See Job.
  void SetTrust(std::vector<std::string> authorities, std::string revocations);
  void Dismiss();

  // For a relay, which hears of a new job a moment late: the table has all the jobs that there were
  // at `time`. A job that was first asked for after that is not called unknown yet.
  void SetCompleteAt(Time time);

 private:
  struct Slot : Entry {
    std::unique_ptr<HostedJob> owned;
    std::future<void> is_unused;
  };

  const Slot* SlotNamed(const std::string& name) const FEDPRESS_REQUIRES(mutex_);
  Status CheckIsUnknown(const std::string& key) FEDPRESS_REQUIRES(mutex_);
  void ShareTrust(const HostedJob& hosted) const FEDPRESS_REQUIRES(mutex_);

  mutable Mutex mutex_;
  std::map<std::string, Slot> slots_ FEDPRESS_GUARDED_BY(mutex_);  // By their composed names.
  std::optional<std::string> address_ FEDPRESS_GUARDED_BY(mutex_);
  std::vector<std::string> authorities_ FEDPRESS_GUARDED_BY(mutex_);
  std::string revocations_ FEDPRESS_GUARDED_BY(mutex_);
  bool is_dismissed_ FEDPRESS_GUARDED_BY(mutex_) = false;
  Time complete_at_ FEDPRESS_GUARDED_BY(mutex_) = Time::max();
  std::map<uint64_t, Time> first_missed_ FEDPRESS_GUARDED_BY(mutex_);  // By the key's hash.
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_HOST_JOB_TABLE_H_
