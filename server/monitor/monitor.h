#ifndef FEDPRESS_SERVER_MONITOR_MONITOR_H_
#define FEDPRESS_SERVER_MONITOR_MONITOR_H_

#include <functional>
#include <future>
#include <memory>
#include <string>

#include "core/address.h"
#include "core/mutex.h"

namespace fedpress {

class HttpPort;
struct DashboardQuery;

// The HTTP port: probes, metrics and the dashboard, all read-only. Thread-safe.
class Monitor {
 public:
  struct Sources {
    std::function<Status()> readiness;  // It must never wait, as for a disk.
    std::function<std::string()> metrics;
    std::function<Result<std::string>(const DashboardQuery&)> dashboard;  // If there is one.
    bool is_root = false;  // Then it leads the job while it is ready.
  };

  // It is alive from now on, and not yet ready.
  static Result<std::unique_ptr<Monitor>> Start(Address address);
  ~Monitor();

  const Address& address() const { return address_; }

  // What `sources` use must last until the future is ready, which is when they have been replaced
  // and the requests that were under way have ended.
  std::future<void> Show(Sources sources);
  void ShowNothing(const std::string& why);

 private:
  class Router;

  explicit Monitor(Address address);

  void Route();
  std::shared_ptr<const Sources> sources();

  const std::unique_ptr<Router> router_;
  const bool is_on_loopback_;
  Address address_;
  Mutex mutex_;
  std::shared_ptr<const Sources> sources_ FEDPRESS_GUARDED_BY(mutex_);

  std::unique_ptr<HttpPort> port_;  // Last, since its threads use the rest.
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_MONITOR_MONITOR_H_
