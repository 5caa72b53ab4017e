#include "server/monitor/monitor.h"

#include <httplib.h>

#include <utility>

#include "core/errors.h"
#include "core/text.h"
#include "monitor/web_files.h"
#include "server/monitor/dashboard.h"
#include "server/monitor/host_metrics.h"
#include "server/monitor/http_port.h"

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

// Probes never wait for the disk, as metrics may, and metrics never wait for the dashboard.
enum Worker : uint8_t { kProbeWorker, kDashboardWorker, kOtherWorker, kWorkerCount };

Worker WorkerOf(std::string_view request) {
  const std::string_view target = request.substr(request.find(' ') + 1);
  if (target.starts_with("/healthz") || target.starts_with("/readyz")) return kProbeWorker;
  return target.starts_with("/dashboard/data") ? kDashboardWorker : kOtherWorker;
}

}  // namespace

// The library's parser and routes, without its sockets and threads.
class Monitor::Router : public httplib::Server {
 public:
  std::string Answer(const std::string& request) {
    httplib::detail::BufferStream stream;
    stream.write(request.data(), request.size());
    // A list of ranges could ask for one file a thousand times over.
    Process(*this, stream, [](httplib::Request& parsed) { parsed.ranges.clear(); });
    return stream.get_buffer().substr(request.size());
  }

 private:
  // Later versions of the library also take the addresses and ports of both ends.
  static void Process(auto& self, httplib::Stream& stream, const auto& adjust) {
    constexpr bool kCloses = true;
    bool is_closed = false;
    if constexpr (requires { self.process_request(stream, kCloses, is_closed, adjust); }) {
      self.process_request(stream, kCloses, is_closed, adjust);
    } else {
      self.process_request(stream, "", 0, "", 0, kCloses, is_closed, adjust);
    }
  }
};

Monitor::Monitor(Address address)
    : router_(std::make_unique<Router>()),
      is_on_loopback_(IsLoopback(address.host)),
      address_(std::move(address)) {}

Result<std::unique_ptr<Monitor>> Monitor::Start(Address address) {
  std::unique_ptr<Monitor> monitor(new Monitor(std::move(address)));
  monitor->ShowNothing("starting");
  monitor->Route();
  const auto answer = [&router = *monitor->router_](const std::string& request) {
    return router.Answer(request);
  };
  ASSIGN_OR_RETURN(monitor->port_,
                   HttpPort::Open(monitor->address_, {answer, kWorkerCount, WorkerOf}));
  monitor->address_.port = monitor->port_->port();
  return monitor;
}

Monitor::~Monitor() = default;

void Monitor::Route() {
  using httplib::Request;
  using httplib::Response;
  router_->set_payload_max_length(0);
  router_->set_default_headers({{"Content-Security-Policy", "default-src 'self'; img-src data:"},
                                {"X-Content-Type-Options", "nosniff"},
                                {"Cache-Control", "no-cache"}});
  router_->Get("/healthz", [](const Request& /*request*/, Response& response) {
    response.set_content("ok\n", kPlainText);
  });
  router_->Get("/readyz", [this](const Request& /*request*/, Response& response) {
    if (const Status ready = sources()->readiness(); !ready.ok())
      return Refuse(response, 503, ready.message());
    response.set_content("ok\n", kPlainText);
  });
  router_->Get("/metrics", [this](const Request& /*request*/, Response& response) {
    const std::shared_ptr<const Sources> shown = sources();
    // A root that no longer leads may be stuck in its disk, so the job's metrics are left out.
    const bool leads = shown->is_root && shown->readiness().ok();
    const bool has_job = shown->metrics && (leads || !shown->is_root);
    response.set_content(ExposeLeadership(leads) + (has_job ? shown->metrics() : ""),
                         "text/plain; version=0.0.4; charset=utf-8");
  });
  router_->Get("/dashboard/data", [this](const Request& request, Response& response) {
    if (is_on_loopback_ && NamesAnotherSite(request))
      return Refuse(response, 403, "this dashboard answers only to localhost or an IP address");
    const std::shared_ptr<const Sources> shown = sources();
    const DashboardQuery query{request.get_param_value("job"), request.get_param_value("search"),
                               ParseWhole<size_t>(request.get_param_value("page")).value_or(0)};
    const Result<std::string> data = shown->dashboard
                                         ? shown->dashboard(query)
                                         : Unavailable("only the job's leader has its dashboard");
    if (!data.ok()) {
      const bool is_unknown = data.status().code() == StatusCode::kFailedPrecondition;
      return Refuse(response, is_unknown ? 404 : 503, data.status().message());
    }
    // With a charset, so that the library does not spend seconds on compressing it.
    response.set_content(*data, "application/json; charset=utf-8");
  });
  for (const WebFile& file : kWebFiles) {
    router_->Get(file.route, [&file](const Request& /*request*/, Response& response) {
      response.set_content(file.contents.data(), file.contents.size(), file.type);
    });
  }
}

std::shared_ptr<const Monitor::Sources> Monitor::sources() {
  const MutexLock lock(mutex_);
  return sources_;
}

std::future<void> Monitor::Show(Sources sources) {
  const auto is_unused = std::make_shared<std::promise<void>>();
  std::shared_ptr<const Sources> next(new Sources(std::move(sources)),
                                      [is_unused](const Sources* replaced) {
                                        delete replaced;
                                        is_unused->set_value();
                                      });
  const MutexLock lock(mutex_);
  sources_.swap(next);
  return is_unused->get_future();
}

void Monitor::ShowNothing(const std::string& why) {
  Show({[why] { return Unavailable("{}", why); }});
}

}  // namespace fedpress
