#include "server/process/server.h"

#include <spdlog/logger.h>

#include "core/errors.h"
#include "core/pause.h"
#include "server/host/start_up.h"
#include "server/monitor/dashboard.h"

namespace fedpress {
namespace {

using namespace std::chrono_literals;

constexpr auto kDrainTime = 5s;
constexpr auto kMaintenancePeriod = 200ms;

}  // namespace

Status Server::Bind() {
  const RoundRules& rules = config_.round_rules;
  const size_t uploaders =
      2 * (rules.clients_per_round + rules.extra_places + rules.concurrency);  // With stragglers.
  const std::optional<Address>& https = config_.https.listen;
  listener_ = std::make_unique<Listener>(config_.limits.connections, uploaders, https.has_value());
  RETURN_IF_ERROR(Within(listener_->Bind(Door::kGrpc, config_.listen), "{}",
                         config_.where.at("server.listen")));
  if (!https) return {};
  return Within(listener_->Bind(Door::kHttps, *https), "{}", config_.where.at("server.https"));
}

Status Server::LoadCertificates() {
  if (config_.insecure) return {};
  RETURN_IF_ERROR(Enroller::Check(config_.enrolment));
  authenticator_ = std::make_unique<Authenticator>(config_.tls);
  RETURN_IF_ERROR(authenticator_->ReloadRevocations().status());
  ASSIGN_OR_RETURN(const std::optional<Authenticator::Material> material, authenticator_->Reload());
  ASSIGN_OR_RETURN(grpc_tls_, LiveCredentials::Create(material.value()));
  if (!config_.https.listen || !config_.https.has_tls) return {};
  https_tls_ = std::make_unique<LiveTlsContext>();
  return https_tls_->Replace(material.value());
}

Status Server::ReplaceTls(const Authenticator::Material& material) {
  if (https_tls_) RETURN_IF_ERROR(https_tls_->Replace(material));
  return grpc_tls_->Replace(material);
}

void Server::LogTlsWarnings(spdlog::logger& log) const {
  if (!authenticator_) return;
  for (const std::string& warning : authenticator_->TakeWarnings()) log.warn(warning);
}

// Gives the job the authorities and revocations that its relays must enforce too.
void Server::ShareTrust() const {
  if (config_.tls.relays.empty()) return;
  if (!authenticator_) return job_->SetTrust({}, "");
  job_->SetTrust(authenticator_->Authorities(), authenticator_->RevocationsAsToml());
}

void Server::OpenEnrolment(const Enrolling& enrolling) {
  EnrolmentGate::Registrar registrar = authenticator_ ? enrolling.root : nullptr;
  if (authenticator_ && !registrar) {
    enroller_ = std::make_unique<Enroller>(config_.enrolment, *authenticator_,
                                           config_.state_dir / "host" / "invitations",
                                           enrolling.lease, job_->api().telemetry.log());
    registrar = EnrolmentGate::DecideBy(*enroller_);
  }
  enrolment_ = std::make_unique<EnrolmentGate>(*admission_, registrar, config_.enrolment);
}

Status Server::OpenDoors(const Enrolling& enrolling) {
  admission_ = std::make_unique<Admission>(job_->api(), *listener_, authenticator_.get());
  OpenEnrolment(enrolling);
  if (config_.https.listen) {
    ASSIGN_OR_RETURN(https_, HttpsDoor::Open(*admission_, *enrolment_, https_tls_.get()));
  }
  ASSIGN_OR_RETURN(grpc_, GrpcDoor::Open(*admission_, *enrolment_, grpc_tls_.get()));
  listener_->Start([this](const Link& link, int listening, int connection) {
    link.door == Door::kGrpc ? grpc_->Accept(listening, connection)
                             : https_->Accept(link, connection);
  });
  return {};
}

// The line for gRPC comes last, since scripts wait for it.
void Server::LogDoors(spdlog::logger& log) const {
  const auto addresses_of = [this](Door door, const char* scheme) {
    std::vector<std::string> addresses;
    for (const Address& address : listener_->addresses(door))
      addresses.push_back(scheme + address.ToString());
    return fmt::format("{}", fmt::join(addresses, " and "));
  };
  if (https_) {
    log.info("the HTTPS door is at {}{}",
             addresses_of(Door::kHttps, https_tls_ ? "https://" : "http://"),
             authenticator_ && !https_tls_ ? " for a proxy that ends TLS" : "");
  }
  log.info("listening on {} {}", addresses_of(Door::kGrpc, ""),
           authenticator_ ? "with mutual TLS"
                          : "without TLS: anyone who can connect may take part, under any name");
}

// Cuts stalled transfers, and takes up the TLS files and revocations that have changed.
void Server::Maintain() {
  spdlog::logger& log = job_->api().telemetry.log();
  for (const Address& peer : admission_->transfers().CutStalled()) {
    log.warn("cut the connection from {}, whose transfer had stalled or been revoked",
             peer.ToString());
  }
  if (https_) https_->Maintain();
  if (!authenticator_) return;
  const uint64_t changes = authenticator_->changes();
  const auto revocations = authenticator_->ReloadRevocations();
  if (revocations.ok() && *revocations)
    log.warn("{} now has {} revocations", config_.tls.revoked.string(), **revocations);
  const auto material = authenticator_->Reload();
  LogTlsWarnings(log);
  if (authenticator_->changes() != changes) ShareTrust();
  const Status taken = material.ok() && *material ? ReplaceTls(**material) : material.status();
  if (taken.ok() && *material) log.info("read the TLS files again");
  const std::string trouble =
      fmt::format("{}{}{}", revocations.status().message(),
                  revocations.ok() || taken.ok() ? "" : "; ", taken.message());
  if (std::exchange(last_trouble_, trouble) != trouble && !trouble.empty())
    log.error("the earlier TLS files stay in force: {}", trouble);
}

Status Server::Check(const JobConfig& config, bool reads_state, spdlog::logger& log) {
  Server server(config);
  RETURN_IF_ERROR(server.LoadCertificates());
  server.LogTlsWarnings(log);
  return CheckJob(config, reads_state, log);
}

Result<std::unique_ptr<Server>> Server::Start(
    JobConfig config, Monitor* monitor, const std::function<Result<std::unique_ptr<Job>>()>& open,
    const Enrolling& enrolling) {
  std::unique_ptr<Server> server(new Server(std::move(config)));
  // These come first, so that a mistake here leaves no state folder behind.
  RETURN_IF_ERROR(server->Bind());
  RETURN_IF_ERROR(server->LoadCertificates());
  ASSIGN_OR_RETURN(server->job_, open());
  RETURN_IF_ERROR(server->Serve(monitor, enrolling));
  return server;
}

Status Server::Serve(Monitor* monitor, const Enrolling& enrolling) {
  spdlog::logger& log = job_->api().telemetry.log();
  LogTlsWarnings(log);
  ShareTrust();
  RETURN_IF_ERROR(OpenDoors(enrolling));
  maintainer_ = std::jthread([this](const std::stop_token& stop) {
    while (Pause(kMaintenancePeriod, stop)) Maintain();
  });
  job_->Start(address().ToString());

  if (const size_t most = listener_->max_connections(); most < config_.limits.connections)
    log.info("the limit on open files allows {} connections", most);
  if (monitor != nullptr) {
    const JobView& job = job_->view();
    Monitor::Sources sources{[&job] { return job.CheckServing(); },
                             [&job] { return job.ExposeMetrics(); }};
    if (!config_.is_relay) {
      sources.is_root = true;
      sources.dashboard = [dashboard = std::make_shared<Dashboard>(job)] {
        return dashboard->Data();
      };
    }
    monitor_ = monitor;
    monitor_is_done_ = monitor->Show(std::move(sources));
  }
  LogDoors(log);
  return {};
}

// Clients are sent away before anything is waited for, since a thread may be stuck in the disk.
Server::~Server() {
  if (grpc_ == nullptr) return;
  const Status serving = job_->view().CheckServing();
  if (monitor_ != nullptr)
    monitor_->ShowNothing(serving.ok() ? "stopping" : "stopping: " + serving.message());
  listener_->Stop();
  job_->Dismiss();
  enrolment_->Close();
  const Time deadline = std::chrono::steady_clock::now() + (serving.ok() ? kDrainTime : 0s);
  if (https_) https_->BeginClosing(deadline);
  grpc_->Close(deadline);
  enrolment_->Drain();
  if (https_) https_->AwaitClosed();
  if (monitor_ != nullptr) monitor_is_done_.wait();
}

}  // namespace fedpress
