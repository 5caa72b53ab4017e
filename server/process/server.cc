#include "server/process/server.h"

#include <mutex>

#include <grpc/grpc.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/resource_quota.h>
#include <spdlog/logger.h>

#include "compression/frame.h"
#include "core/errors.h"
#include "core/pause.h"
#include "proto/wire.h"
#include "server/host/start_up.h"
#include "server/monitor/dashboard.h"

namespace fedpress {
namespace {

using namespace std::chrono_literals;

constexpr auto kDrainTime = 5s;
constexpr auto kMaintenancePeriod = 200ms;

void Configure(grpc::ServerBuilder& builder, const Limits& limits) {
  constexpr int kEnvelopeBytes = 1024;
  constexpr int kCallsPerConnection = 16;
  constexpr size_t kBytesPerConnection = 32 << 10;
  const auto milliseconds = [](std::chrono::milliseconds time) {
    return static_cast<int>(time.count());
  };
  builder.SetMaxReceiveMessageSize(kMaxFrameBytes + kEnvelopeBytes);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kCallsPerConnection);
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, milliseconds(20s));
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, milliseconds(5min));
  // A connection keeps its read buffer while it idles, and a fast upload would grow that to
  // megabytes.
  builder.AddChannelArgument(GRPC_ARG_TCP_MAX_READ_CHUNK_SIZE, 64 << 10);
  // By default gRPC drops a client that pings more often than every five minutes.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
                             milliseconds(kPingInterval / 6));
  // gRPC takes in a whole message before it checks its size. This quota ends the calls that abuse
  // that, and lies far above what the transfer queue admits.
  builder.SetResourceQuota(grpc::ResourceQuota().Resize(4 * limits.transfer_bytes + (256 << 20) +
                                                        limits.connections * kBytesPerConnection));
}

}  // namespace

Status Server::Bind() {
  const RoundRules& rules = config_.round_rules;
  const size_t uploaders =
      2 * (rules.clients_per_round + rules.extra_places + rules.concurrency);  // With stragglers.
  ASSIGN_OR_RETURN(
      listener_, Within(Listener::Bind(config_.listen, config_.limits.connections, uploaders), "{}",
                        config_.where.at("server.listen")));
  return {};
}

Status Server::LoadCertificates() {
  if (config_.insecure) return {};
  authenticator_ = std::make_unique<Authenticator>(config_.tls);
  RETURN_IF_ERROR(authenticator_->ReloadRevocations().status());
  ASSIGN_OR_RETURN(const std::optional<Authenticator::Material> material, authenticator_->Reload());
  ASSIGN_OR_RETURN(tls_, LiveCredentials::Create(material.value()));
  return {};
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

void Server::StartRpc() {
  static std::once_flag plugins;
  std::call_once(plugins, [] {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  });
  admission_ = std::make_unique<Admission>(job_->api(), *listener_, authenticator_.get());
  services_ = MakeServices(*admission_);
  grpc::ServerBuilder builder;
  Configure(builder, config_.limits);
  for (const auto& service : services_) builder.RegisterService(service.get());
  acceptor_ = builder.experimental().AddExternalConnectionAcceptor(
      grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
      tls_ ? tls_->credentials() : grpc::InsecureServerCredentials());
  rpc_ = builder.BuildAndStart();
}

// Cuts stalled transfers, and takes up the TLS files and revocations that have changed.
void Server::Maintain() {
  spdlog::logger& log = job_->api().telemetry.log();
  for (const Address& peer : admission_->transfers().CutStalled()) {
    log.warn("cut the connection from {}, whose transfer had stalled or been revoked",
             peer.ToString());
  }
  if (!authenticator_) return;
  const uint64_t changes = authenticator_->changes();
  const auto revocations = authenticator_->ReloadRevocations();
  if (revocations.ok() && *revocations)
    log.warn("{} now has {} revocations", config_.tls.revoked.string(), **revocations);
  const auto material = authenticator_->Reload();
  LogTlsWarnings(log);
  if (authenticator_->changes() != changes) ShareTrust();
  const Status taken = material.ok() && *material ? tls_->Replace(**material) : material.status();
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
    JobConfig config, Monitor* monitor, const std::function<Result<std::unique_ptr<Job>>()>& open) {
  std::unique_ptr<Server> server(new Server(std::move(config)));
  // These come first, so that a mistake here leaves no state folder behind.
  RETURN_IF_ERROR(server->Bind());
  RETURN_IF_ERROR(server->LoadCertificates());
  ASSIGN_OR_RETURN(server->job_, open());
  RETURN_IF_ERROR(server->Serve(monitor));
  return server;
}

Status Server::Serve(Monitor* monitor) {
  spdlog::logger& log = job_->api().telemetry.log();
  LogTlsWarnings(log);
  ShareTrust();
  StartRpc();
  if (rpc_ == nullptr) return Internal("gRPC did not start");
  listener_->Start([this](int listening, int connection) {
    Acceptor::NewConnectionParameters parameters{listening, connection};
    acceptor_->HandleNewConnection(&parameters);
  });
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
  std::vector<std::string> addresses;
  for (const Address& address : listener_->addresses()) addresses.push_back(address.ToString());
  log.info("listening on {} {}", fmt::join(addresses, " and "),
           tls_ ? "with mutual TLS"
                : "without TLS: anyone who can connect may take part, under any name");
  return {};
}

// Clients are sent away before anything is waited for, since a thread may be stuck in the disk.
Server::~Server() {
  if (rpc_ == nullptr) return;
  const Status serving = job_->view().CheckServing();
  if (monitor_ != nullptr)
    monitor_->ShowNothing(serving.ok() ? "stopping" : "stopping: " + serving.message());
  listener_->Stop();
  job_->Dismiss();
  // Shutdown would wait until its deadline for any idle client that does not answer gRPC's GOAWAY.
  // So all calls are cancelled as soon as no transfer is under way.
  const std::jthread cutter([this](const std::stop_token& done) {
    while (Pause(kMaintenancePeriod, done)) {
      if (admission_->transfers().IsIdle()) grpc_server_cancel_all_calls(rpc_->c_server());
    }
  });
  rpc_->Shutdown(std::chrono::system_clock::now() + (serving.ok() ? kDrainTime : 0s));
  if (monitor_ != nullptr) monitor_is_done_.wait();
}

}  // namespace fedpress
