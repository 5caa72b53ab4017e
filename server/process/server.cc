#include "server/process/server.h"

#include <future>
#include <mutex>

#include <grpc/grpc.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <spdlog/logger.h>

#include "compression/frame.h"
#include "core/errors.h"
#include "core/pause.h"
#include "proto/wire.h"
#include "server/api/client_api.h"
#include "server/host/start_up.h"
#include "server/monitor/dashboard.h"
#include "server/monitor/monitor.h"
#include "server/transport/grpc/live_credentials.h"
#include "server/transport/grpc/service.h"

namespace fedpress {
namespace {

using namespace std::chrono_literals;

constexpr auto kDrainTime = 5s;
constexpr auto kPatrolPeriod = 200ms;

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

struct Server::Parts {
  Status Bind();
  Status LoadCertificates();
  void LogTlsWarnings(spdlog::logger& log) const;
  void ShareTrust() const;
  void StartRpc();
  void Patrol();

  JobConfig config;
  std::unique_ptr<Listener> listener;

  std::unique_ptr<Authenticator> authenticator;
  std::unique_ptr<LiveCredentials> tls;
  std::unique_ptr<Job> job;
  std::unique_ptr<Admission> admission;
  std::vector<std::unique_ptr<grpc::Service>> services;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> acceptor;
  std::unique_ptr<grpc::Server> rpc;

  Monitor* monitor = nullptr;
  std::future<void> monitor_has_let_go;
  std::string last_trouble;
  std::jthread patrol;
};

Status Server::Parts::Bind() {
  const RoundRules& rules = config.round_rules;
  const size_t uploaders =
      2 * (rules.clients_per_round + rules.extra_places + rules.concurrency);  // With stragglers.
  ASSIGN_OR_RETURN(listener,
                   Within(Listener::Bind(config.listen, config.limits.connections, uploaders), "{}",
                          config.where.at("server.listen")));
  return {};
}

Status Server::Parts::LoadCertificates() {
  if (config.insecure) return {};
  authenticator = std::make_unique<Authenticator>(config.tls);
  RETURN_IF_ERROR(authenticator->ReloadRevocations().status());
  ASSIGN_OR_RETURN(const std::optional<Authenticator::Material> material, authenticator->Reload());
  ASSIGN_OR_RETURN(tls, LiveCredentials::Create(material.value()));
  return {};
}

void Server::Parts::LogTlsWarnings(spdlog::logger& log) const {
  if (!authenticator) return;
  for (const std::string& warning : authenticator->TakeWarnings()) log.warn(warning);
}

void Server::Parts::ShareTrust() const {
  if (config.tls.relays.empty()) return;
  if (!authenticator) return job->SetTrust({}, "");
  job->SetTrust(authenticator->Authorities(), authenticator->RevocationsAsToml());
}

void Server::Parts::StartRpc() {
  static std::once_flag plugins;
  std::call_once(plugins, [] {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  });
  admission = std::make_unique<Admission>(job->api(), *listener, authenticator.get());
  services.push_back(MakeFederationService(*admission));
  services.push_back(MakeAdminService(*admission));
  services.push_back(MakeRelayService(*admission));
  grpc::ServerBuilder builder;
  Configure(builder, config.limits);
  for (const auto& service : services) builder.RegisterService(service.get());
  acceptor = builder.experimental().AddExternalConnectionAcceptor(
      grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
      tls ? tls->credentials() : grpc::InsecureServerCredentials());
  rpc = builder.BuildAndStart();
}

void Server::Parts::Patrol() {
  spdlog::logger& log = job->api().telemetry.log();
  for (const Address& peer : admission->transfers().Patrol()) {
    log.warn("cut the connection from {}, whose transfer had stalled or been revoked",
             peer.ToString());
  }
  if (!authenticator) return;
  const uint64_t changes = authenticator->changes();
  const auto revocations = authenticator->ReloadRevocations();
  if (revocations.ok() && *revocations)
    log.warn("{} now has {} revocations", config.tls.revoked.string(), **revocations);
  const auto material = authenticator->Reload();
  LogTlsWarnings(log);
  if (authenticator->changes() != changes) ShareTrust();
  const Status taken = material.ok() && *material ? tls->Replace(**material) : material.status();
  if (taken.ok() && *material) log.info("read the TLS files again");
  const std::string trouble =
      fmt::format("{}{}{}", revocations.status().message(),
                  revocations.ok() || taken.ok() ? "" : "; ", taken.message());
  if (std::exchange(last_trouble, trouble) != trouble && !trouble.empty())
    log.error("the earlier TLS files stay in force: {}", trouble);
}

Server::Server() : parts_(std::make_unique<Parts>()) {}

Status Server::Check(const JobConfig& config, bool reads_state, spdlog::logger& log) {
  Parts parts{config};
  RETURN_IF_ERROR(parts.LoadCertificates());
  parts.LogTlsWarnings(log);
  return CheckJob(config, reads_state, log);
}

Result<std::unique_ptr<Server>> Server::Start(
    JobConfig config, Monitor* monitor, const std::function<Result<std::unique_ptr<Job>>()>& open) {
  std::unique_ptr<Server> server(new Server());
  Parts& parts = *server->parts_;
  parts.config = std::move(config);
  // These come first, so that a mistake here leaves no state folder behind.
  RETURN_IF_ERROR(parts.Bind());
  RETURN_IF_ERROR(parts.LoadCertificates());
  ASSIGN_OR_RETURN(parts.job, open());
  parts.LogTlsWarnings(parts.job->api().telemetry.log());
  parts.ShareTrust();
  parts.StartRpc();
  if (parts.rpc == nullptr) return Internal("gRPC did not start");
  parts.listener->Start([&parts](int listening, int connection) {
    grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters parameters{listening,
                                                                                       connection};
    parts.acceptor->HandleNewConnection(&parameters);
  });
  parts.patrol = std::jthread([&parts](const std::stop_token& stop) {
    while (Pause(kPatrolPeriod, stop)) parts.Patrol();
  });
  parts.job->Start(server->address().ToString());

  spdlog::logger& out = parts.job->api().telemetry.log();
  if (const size_t most = parts.listener->max_connections();
      most < parts.config.limits.connections) {
    out.info("the limit on open files allows {} connections", most);
  }
  if (monitor != nullptr) {
    const JobView& job = parts.job->view();
    Monitor::Sources sources{[&job] { return job.CheckServing(); },
                             [&job] { return job.ExposeMetrics(); }};
    if (!parts.config.is_relay) {
      sources.is_root = true;
      sources.dashboard = [dashboard = std::make_shared<Dashboard>(job)] {
        return dashboard->Data();
      };
    }
    parts.monitor = monitor;
    parts.monitor_has_let_go = monitor->Show(std::move(sources));
  }
  std::vector<std::string> addresses;
  for (const Address& address : parts.listener->addresses())
    addresses.push_back(address.ToString());
  out.info("listening on {} {}", fmt::join(addresses, " and "),
           parts.tls ? "with mutual TLS"
                     : "without TLS: anyone who can connect may take part, under any name");
  return server;
}

// Clients are sent away before anything is waited for, since a thread may be stuck in the disk.
Server::~Server() {
  if (parts_->rpc == nullptr) return;
  const Status serving = parts_->job->view().CheckServing();
  if (parts_->monitor != nullptr)
    parts_->monitor->ShowNothing(serving.ok() ? "stopping" : "stopping: " + serving.message());
  parts_->listener->Stop();
  parts_->job->Dismiss();
  // gRPC would wait out the time for any client that is too idle to answer its farewell.
  const std::jthread cutter([this](const std::stop_token& done) {
    while (Pause(kPatrolPeriod, done)) {
      if (parts_->admission->transfers().IsIdle())
        grpc_server_cancel_all_calls(parts_->rpc->c_server());
    }
  });
  parts_->rpc->Shutdown(std::chrono::system_clock::now() + (serving.ok() ? kDrainTime : 0s));
  if (parts_->monitor != nullptr) parts_->monitor_has_let_go.wait();
}

const Address& Server::address() const { return parts_->listener->addresses().front(); }
bool Server::finished() const { return parts_->job->view().finished(); }
Status Server::damage() const { return parts_->job->view().damage(); }

bool Server::EveryoneKnowsOfFinish() const { return parts_->job->view().EveryoneKnowsOfFinish(); }

}  // namespace fedpress
