#include "server/monitor/monitor.h"

#include <httplib.h>

#include "core/errors.h"

namespace fedpress {

Monitor::Monitor() : http_(std::make_unique<httplib::Server>()) {}

Result<std::unique_ptr<Monitor>> Monitor::Start(Address address) {
  std::unique_ptr<Monitor> monitor(new Monitor());
  httplib::Server& http = *monitor->http_;
  http.new_task_queue = [] { return new httplib::ThreadPool(2); };
  http.set_keep_alive_max_count(1);  // An idle connection would hold one of those threads.
  http.set_payload_max_length(0);
  // The library's default would let a second server share the port.
  http.set_socket_options([](socket_t socket) {
    const int on = 1;
    ::setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  });
  http.Get("/healthz", [](const httplib::Request& /*request*/, httplib::Response& response) {
    response.set_content("ok\n", "text/plain");
  });

  int port = address.port;
  if (port == 0) {
    port = http.bind_to_any_port(address.host);
  } else if (!http.bind_to_port(address.host, port)) {
    port = -1;
  }
  if (port < 0) return FailedPrecondition("cannot listen on {}", address.ToString());
  monitor->address_ = {std::move(address.host), static_cast<uint16_t>(port)};
  monitor->thread_ = std::thread([&http] { http.listen_after_bind(); });
  while (!http.is_running()) std::this_thread::yield();  // Until then, stop() would do nothing.
  return monitor;
}

Monitor::~Monitor() {
  http_->stop();
  if (thread_.joinable()) thread_.join();
}

}  // namespace fedpress
