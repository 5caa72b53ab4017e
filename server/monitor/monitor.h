#ifndef FEDPRESS_SERVER_MONITOR_MONITOR_H_
#define FEDPRESS_SERVER_MONITOR_MONITOR_H_

#include <memory>
#include <thread>

#include "core/address.h"

namespace httplib {
class Server;
}

namespace fedpress {

// The HTTP port, for probes: GET /healthz.
class Monitor {
 public:
  static Result<std::unique_ptr<Monitor>> Start(Address address);
  ~Monitor();

  const Address& address() const { return address_; }

 private:
  Monitor();

  std::unique_ptr<httplib::Server> http_;
  Address address_;
  std::thread thread_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_MONITOR_MONITOR_H_
