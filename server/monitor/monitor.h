#ifndef FEDPRESS_SERVER_MONITOR_MONITOR_H_
#define FEDPRESS_SERVER_MONITOR_MONITOR_H_

#include <functional>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <string>
#include <thread>

#include "core/address.h"

namespace httplib {
class Server;
}

namespace fedpress {

// The HTTP port: probes, metrics and the dashboard, all read-only. Thread-safe.
class Monitor {
 public:
  struct Sources {
    std::function<Status()> readiness;
    std::function<std::string()> metrics;
    std::function<Result<std::string>()> dashboard;  // If there is one.
  };

  // It is alive from now on, and not yet ready.
  static Result<std::unique_ptr<Monitor>> Start(Address address);
  ~Monitor();

  // Fails unless the monitor at `address` says that it is alive, or ready.
  static Status Probe(Address address, bool ready);

  const Address& address() const { return address_; }

  // What `sources` use must last until they are replaced, which waits for requests under way.
  void Show(Sources sources);
  void ShowNothing(const std::string& why);

 private:
  Monitor();

  void Route();

  std::unique_ptr<httplib::Server> http_;
  Address address_;
  std::shared_mutex mutex_;
  Sources sources_;

  std::thread thread_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_MONITOR_MONITOR_H_
