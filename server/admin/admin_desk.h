#ifndef FEDPRESS_SERVER_ADMIN_ADMIN_DESK_H_
#define FEDPRESS_SERVER_ADMIN_ADMIN_DESK_H_

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "proto/host.pb.h"
#include "server/admin/intake.h"
#include "server/admin/parcels.h"
#include "server/host/audit_log.h"
#include "server/monitor/job_status.h"

namespace fedpress {

struct Reloaded {
  std::string Describe() const;

  std::vector<std::string> changed_keys;  // Of the server's tables.
  std::vector<std::string> reopened_jobs;
  std::vector<std::string> warnings;
};

// Answers the calls of host.proto, and keeps the audit log of them. Thread-safe.
class AdminDesk {
 public:
  using Reload = std::function<Result<Reloaded>()>;

  // Both must outlive this.
  AdminDesk(Host& host, Supervisor& supervisor, Reload reload)
      : host_(host), supervisor_(supervisor), reload_(std::move(reload)) {}

  // `admin` says who is calling. This does not wait, and `reply` is called on any thread.
  void Handle(AuditEntry admin, v1::HostRequest request, Reply<v1::HostResponse> reply);

  void Drain() { executor_->Drain(); }

  // Drops what admins have left half sent or half fetched. To be called now and then.
  void Sweep();

 private:
  Status Audited(AuditEntry entry, const v1::HostRequest& request, v1::HostResponse& response);
  Status Answer(const std::string& admin, const v1::HostRequest& request,
                v1::HostResponse& response);
  Status Change(const v1::HostRequest& request, v1::HostResponse& response);
  void ListJobs(v1::HostResponse& response) const;
  Status Report(const v1::HostRequest& request, v1::HostResponse& response);
  Status Export(const v1::HostRequest& request, v1::HostResponse& response);
  void Record(const AuditEntry& entry);

  Host& host_;
  Supervisor& supervisor_;
  const Reload reload_;
  Intake intake_{host_, supervisor_};
  Parcels parcels_;

  Mutex mutex_;
  std::map<Path, JobStatus> last_status_ FEDPRESS_GUARDED_BY(mutex_);  // By state folder.

  // Of its own, since a call may wait long for the disk or for another call.
  const std::unique_ptr<Executor> executor_ = host_.NewExecutor();
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_ADMIN_ADMIN_DESK_H_
