#include "server/monitor/monitor.h"

#include <httplib.h>

#include <utility>

#include "core/errors.h"
#include "core/text.h"
#include "monitor/web_files.h"
#include "server/admission/listener.h"

namespace fedpress {
namespace {

constexpr const char* kPlainText = "text/plain; charset=utf-8";

void Refuse(httplib::Response& response, int code, const std::string& why) {
  response.status = code;
  response.set_content(why + "\n", kPlainText);
}

bool IsLoopback(const std::string& host) {
  return host == "localhost" || host == "::1" || host.starts_with("127.");
}

// A web page elsewhere could otherwise read a loopback port, by pointing its own name at it.
bool NamesAnotherSite(const httplib::Request& request) {
  const std::string header = Lowercase(request.get_header_value("Host"));
  const std::string host = header.substr(0, header.find(':'));
  return !header.starts_with('[') && host != "localhost" && !IsIpAddress(host);
}

}  // namespace

Monitor::Monitor() : http_(std::make_unique<httplib::Server>()) {}

Result<std::unique_ptr<Monitor>> Monitor::Start(Address address) {
  RETURN_IF_ERROR(Listener::Bind(address, 1).status());  // The library would not say why it fails.
  std::unique_ptr<Monitor> monitor(new Monitor());
  httplib::Server& http = *monitor->http_;
  http.new_task_queue = [] { return new httplib::ThreadPool(8); };
  http.set_keep_alive_max_count(1);  // An idle connection would hold one of those threads.
  http.set_keep_alive_timeout(1);
  http.set_payload_max_length(0);
  // The library's default would let a second server share the port.
  http.set_socket_options([](socket_t socket) {
    const int on = 1;
    ::setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  });

  int port = address.port;
  if (port == 0) {
    port = http.bind_to_any_port(address.host);
  } else if (!http.bind_to_port(address.host, port)) {
    port = -1;
  }
  if (port < 0) return FailedPrecondition("cannot listen on {}", address.ToString());
  monitor->address_ = {std::move(address.host), static_cast<uint16_t>(port)};
  monitor->ShowNothing("starting");
  monitor->Route();
  monitor->thread_ = std::thread([&http] { http.listen_after_bind(); });
  while (!http.is_running()) std::this_thread::yield();  // Until then, stop() would do nothing.
  return monitor;
}

Monitor::~Monitor() {
  http_->stop();
  if (thread_.joinable()) thread_.join();
}

void Monitor::Route() {
  using httplib::Request;
  using httplib::Response;
  http_->set_default_headers({{"Content-Security-Policy", "default-src 'self'; img-src data:"},
                              {"X-Content-Type-Options", "nosniff"},
                              {"Cache-Control", "no-cache"}});
  http_->Get("/healthz", [](const Request& /*request*/, Response& response) {
    response.set_content("ok\n", kPlainText);
  });
  http_->Get("/readyz", [this](const Request& /*request*/, Response& response) {
    const std::shared_lock lock(mutex_);
    if (const Status ready = sources_.readiness(); !ready.ok())
      return Refuse(response, 503, ready.message());
    response.set_content("ok\n", kPlainText);
  });
  http_->Get("/metrics", [this](const Request& /*request*/, Response& response) {
    const std::shared_lock lock(mutex_);
    response.set_content(sources_.metrics ? sources_.metrics() : "",
                         "text/plain; version=0.0.4; charset=utf-8");
  });
  http_->Get("/dashboard/data", [this](const Request& request, Response& response) {
    if (IsLoopback(address_.host) && NamesAnotherSite(request))
      return Refuse(response, 403, "this dashboard answers only to localhost or an IP address");
    const std::shared_lock lock(mutex_);
    const Result<std::string> data = sources_.dashboard
                                         ? sources_.dashboard()
                                         : Unavailable("only the job's leader has its dashboard");
    if (!data.ok()) return Refuse(response, 503, data.status().message());
    // With a charset, so that the library does not spend seconds on compressing it.
    response.set_content(*data, "application/json; charset=utf-8");
  });
  for (const WebFile& file : kWebFiles) {
    http_->Get(file.route, [&file](const Request& /*request*/, Response& response) {
      response.set_content(file.contents.data(), file.contents.size(), file.type);
    });
  }
}

void Monitor::Show(Sources sources) {
  const std::lock_guard lock(mutex_);
  sources_ = std::move(sources);
}

void Monitor::ShowNothing(const std::string& why) {
  Show({[why] { return Unavailable("{}", why); }});
}

Status Monitor::Probe(Address address, bool ready) {
  if (address.IsWildcard()) address.host = address.host == "::" ? "::1" : "127.0.0.1";
  httplib::Client client(address.host, address.port);
  client.set_connection_timeout(3);
  const httplib::Result answer = client.Get(ready ? "/readyz" : "/healthz");
  if (!answer) return Unavailable("no server answers on {}", address.ToString());
  if (answer->status == 200) return {};
  return Unavailable("the server on {} says {}", address.ToString(), Quoted(Trimmed(answer->body)));
}

}  // namespace fedpress
