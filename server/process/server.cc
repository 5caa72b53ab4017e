#include "server/process/server.h"

#include <fmt/ranges.h>
#include <spdlog/logger.h>

#include "core/errors.h"
#include "core/pause.h"
#include "core/text.h"
#include "server/host/start_up.h"
#include "server/monitor/dashboard.h"
#include "server/monitor/host_metrics.h"

namespace fedpress {
namespace {

using namespace std::chrono_literals;

constexpr auto kDrainTime = 5s;
constexpr auto kMaintenancePeriod = 200ms;

}  // namespace

Status Server::Bind(const RoundRules& rules) {
  const HostConfig& config = host_.config();
  const size_t uploaders =
      2 * (rules.clients_per_round + rules.extra_places + rules.concurrency);  // With stragglers.
  const std::optional<Address>& https = config.https.listen;
  listener_ = std::make_unique<Listener>(config.limits.connections, uploaders, https.has_value());
  RETURN_IF_ERROR(
      Within(listener_->Bind(Door::kGrpc, config.listen), "{}", config.where.at("server.listen")));
  if (!https) return {};
  return Within(listener_->Bind(Door::kHttps, *https), "{}", config.where.at("server.https"));
}

Status Server::LoadCertificates() {
  if (host_.config().insecure) return {};
  RETURN_IF_ERROR(Enroller::Check(host_.config().enrolment));
  ASSIGN_OR_RETURN(tls_, ServerTls::Load(host_));
  return {};
}

void Server::OpenEnrolment() {
  const HostConfig& config = host_.config();
  EnrolmentGate::Registrar registrar = tls_ ? resources_.root : nullptr;
  if (tls_ && !registrar) {
    enroller_ =
        std::make_unique<Enroller>(config.enrolment, tls_->authenticator(),
                                   InvitationsFolder(config), resources_.lease, host_.log());
    registrar = EnrolmentGate::DecideBy(*enroller_);
  }
  enrolment_ = std::make_unique<EnrolmentGate>(*admission_, registrar);
}

Status Server::OpenDoors() {
  admission_ = std::make_unique<Admission>(host_, desk_.get(), *listener_,
                                           tls_ ? &tls_->authenticator() : nullptr);
  OpenEnrolment();
  if (host_.config().https.listen) {
    ASSIGN_OR_RETURN(https_,
                     HttpsDoor::Open(*admission_, *enrolment_, tls_ ? tls_->for_https() : nullptr));
  }
  ASSIGN_OR_RETURN(grpc_,
                   GrpcDoor::Open(*admission_, *enrolment_, tls_ ? tls_->for_grpc() : nullptr));
  listener_->Start([this](const Link& link, int listening, int connection) {
    link.door == Door::kGrpc ? grpc_->Accept(listening, connection)
                             : https_->Accept(link, connection);
  });
  return {};
}

// The line for gRPC comes last, since scripts wait for it.
void Server::LogDoors() {
  spdlog::logger& log = host_.log();
  const auto addresses_of = [this](Door door, const char* scheme) {
    std::vector<std::string> addresses;
    for (const Address& address : listener_->addresses(door))
      addresses.push_back(scheme + address.ToString());
    return fmt::format("{}", fmt::join(addresses, " and "));
  };
  if (https_) {
    const bool has_tls = host_.config().https.has_tls;
    log.info("the HTTPS door is at {}{}",
             addresses_of(Door::kHttps, has_tls ? "https://" : "http://"),
             tls_ && !has_tls ? " for a proxy that ends TLS" : "");
  }
  log.info("listening on {} {}", addresses_of(Door::kGrpc, ""),
           tls_ ? "with mutual TLS"
                : "without TLS: anyone who can connect may take part, under any name");
}

// Cuts stalled transfers, and drops what nobody uses any more.
void Server::Maintain() {
  for (const Address& peer : admission_->transfers().CutStalled()) {
    host_.log().warn("cut the connection from {}, whose transfer had stalled or been revoked",
                     peer.ToString());
  }
  for (const JobTable::Entry& entry : host_.jobs().List()) {
    if (entry.job != nullptr) entry.job->pieces.Sweep(std::chrono::steady_clock::now());
  }
  if (desk_) desk_->Sweep();
  if (tls_) tls_->Follow();
}

Status Server::SwitchTo(const HostConfig& next) {
  if (ChangedKeys(host_.config(), next).empty()) return {};
  if (tls_) {
    RETURN_IF_ERROR(Enroller::Check(next.enrolment));
    RETURN_IF_ERROR(tls_->Reconfigure(next.tls));
    enroller_->Reconfigure(next.enrolment);
  }
  host_.Reconfigure(next);
  return {};
}

Result<Reloaded> Server::TryToReload() {
  ASSIGN_OR_RETURN(const JobConfig next, resources_.reread());
  RETURN_IF_ERROR(CheckMayReload(host_.config(), next));
  Reloaded done{.changed_keys = ChangedKeys(host_.config(), next), .warnings = next.warnings};
  ASSIGN_OR_RETURN(done.reopened_jobs,
                   supervisor_->Reload(next, std::bind_front(&Server::SwitchTo, this)));
  resources_.on_reload(next);
  return done;
}

Result<Reloaded> Server::Reload() {
  const MutexLock turn(reload_mutex_);
  Result<Reloaded> done = TryToReload();
  if (done.ok()) {
    host_.log().info("reloaded: {}", done->Describe());
  } else {
    host_.log().error("the reload has failed: {}", done.status().message());
  }
  const MutexLock lock(readings_mutex_);
  reload_failure_ = done.status().message();
  return done;
}

void Server::ReloadOnSignal() {
  if (desk_ == nullptr) return;
  v1::HostRequest request;
  request.mutable_reload();
  desk_->Handle({.who = "SIGHUP"}, request, [](const Result<v1::HostResponse>& /*logged*/) {});
}

Status Server::Check(const JobConfig& config, bool reads_state, spdlog::logger& log) {
  ThreadPools pools(1);
  RETURN_IF_ERROR(Server(config, {log.clone(""), pools}).LoadCertificates());
  return CheckJob(config, reads_state, log);
}

// The port and the certificates come first, so that a mistake there leaves no state folder behind.
Result<std::unique_ptr<Server>> Server::Start(const JobConfig& config, ServerResources resources) {
  std::unique_ptr<Server> server(new Server(config, std::move(resources)));
  RETURN_IF_ERROR(server->Bind(config.round_rules));
  RETURN_IF_ERROR(server->LoadCertificates());
  server->supervisor_ =
      std::make_unique<Supervisor>(server->host_, config, server->resources_.lease);
  RETURN_IF_ERROR(server->supervisor_->OpenAll());
  server->desk_ = std::make_unique<AdminDesk>(server->host_, *server->supervisor_,
                                              std::bind_front(&Server::Reload, server.get()));
  RETURN_IF_ERROR(server->Serve());
  return server;
}

Result<std::unique_ptr<Server>> Server::StartRelay(const JobConfig& config,
                                                   ServerResources resources,
                                                   const std::function<Status(Host&)>& open) {
  std::unique_ptr<Server> server(new Server(config, std::move(resources)));
  RETURN_IF_ERROR(server->Bind(config.round_rules));
  RETURN_IF_ERROR(server->LoadCertificates());
  RETURN_IF_ERROR(open(server->host_));
  RETURN_IF_ERROR(server->Serve());
  return server;
}

HostReadings Server::Readings() {
  HostReadings readings;
  if (tls_) readings.certificates = tls_->authenticator().trust()->Certificates();
  const MutexLock lock(readings_mutex_);
  readings.reload_failure = reload_failure_;
  return readings;
}

void Server::ShowOnMonitor(Monitor& monitor) {
  Monitor::Sources sources{[this] { return host_.CheckServing(); },
                           [this] { return ExposeMetrics(host_, Readings()); }};
  if (supervisor_) {
    sources.is_root = true;
    sources.readiness = [this] { return supervisor_->CheckLeads(); };
    sources.dashboard =
        [this, dashboard = std::make_shared<Dashboard>(host_)](const DashboardQuery& query) {
          return dashboard->Data(query, Readings());
        };
  }
  monitor_is_done_ = monitor.Show(std::move(sources));
}

Status Server::Serve() {
  host_.jobs().Start(address().ToString());
  RETURN_IF_ERROR(OpenDoors());
  maintainer_ = std::jthread([this](const std::stop_token& stop) {
    while (Pause(kMaintenancePeriod, stop)) Maintain();
  });
  if (const size_t most = listener_->max_connections(); most < host_.config().limits.connections)
    host_.log().info("the limit on open files allows {} connections", most);
  if (resources_.monitor != nullptr) ShowOnMonitor(*resources_.monitor);
  LogDoors();
  return {};
}

// Clients are sent away before anything is waited for, since a thread may be stuck in the disk.
Server::~Server() {
  if (grpc_ == nullptr) return;
  const Status serving = supervisor_ ? supervisor_->CheckLeads() : host_.CheckServing();
  if (resources_.monitor != nullptr)
    resources_.monitor->ShowNothing(serving.ok() ? "stopping" : "stopping: " + serving.message());
  listener_->Stop();
  host_.jobs().Dismiss();
  enrolment_->Close();
  const Time deadline = std::chrono::steady_clock::now() + (serving.ok() ? kDrainTime : 0s);
  if (https_) https_->BeginClosing(deadline);
  grpc_->Close(deadline);
  enrolment_->Drain();
  if (https_) https_->AwaitClosed();
  if (monitor_is_done_.valid()) monitor_is_done_.wait();
  // A worker that has answered may still be letting go of its call.
  if (desk_) desk_->Drain();
  host_.Drain();
}

}  // namespace fedpress
