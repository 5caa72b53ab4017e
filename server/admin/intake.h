#ifndef FEDPRESS_SERVER_ADMIN_INTAKE_H_
#define FEDPRESS_SERVER_ADMIN_INTAKE_H_

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "proto/host.pb.h"
#include "server/host/supervisor.h"

namespace fedpress {

// Submissions whose models are still arriving. None is a job until it is whole and has passed every
// check. Thread-safe.
class Intake {
 public:
  // Both must outlive this.
  Intake(Host& host, Supervisor& supervisor) : host_(host), supervisor_(supervisor) {}

  // Refuses what it can before any of the model is sent. Returns the submission's id.
  Result<uint64_t> Begin(const std::string& admin, const std::string& name,
                         const v1::HostRequest::BeginSubmit& request);
  Status Put(const v1::HostRequest::PutPart& request);

  // Starts the job, and returns the warnings about it.
  Result<std::vector<std::string>> Finish(uint64_t id);

  // Drops those that nobody has added to for a while. To be called now and then.
  void Sweep(Time now);

 private:
  struct Draft;

  Result<std::shared_ptr<Draft>> Find(uint64_t id);
  Status CheckSize(const v1::HostRequest::BeginSubmit& request) const;

  Host& host_;
  Supervisor& supervisor_;
  Mutex mutex_;
  std::map<uint64_t, std::shared_ptr<Draft>> drafts_ FEDPRESS_GUARDED_BY(mutex_);
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_ADMIN_INTAKE_H_
