#include "server/server.h"

#include <mutex>

#include <absl/synchronization/mutex.h>
#include <grpc/support/log.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <spdlog/logger.h>

#include "compression/frame.h"
#include "core/errors.h"
#include "core/text.h"
#include "proto/wire.h"
#include "server/coordinator.h"
#include "server/monitor/monitor.h"
#include "server/rpc/certificates.h"
#include "server/rpc/service.h"

namespace fedpress {
namespace {

constexpr auto kDrainTime = std::chrono::seconds(5);

Result<std::shared_ptr<grpc::ServerCredentials>> LoadCredentials(const JobConfig& config) {
  if (config.insecure) return grpc::InsecureServerCredentials();
  for (const auto& [key, path] : {std::pair{"tls.certificate", config.tls.certificate},
                                  {"tls.key", config.tls.key},
                                  {"tls.ca", config.tls.ca}}) {
    if (Exists(path)) continue;
    return NotFound(
        "{}: {} does not exist. `fedpress init` makes a job with certificates; server.insecure = "
        "true runs without TLS",
        config.where.at(key), path.string());
  }
  ASSIGN_OR_RETURN(const Identity identity,
                   Within(Identity::Read(config.tls.certificate, config.tls.key), "{}",
                          config.where.at("tls.certificate")));
  grpc::SslServerCredentialsOptions options(
      GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  ASSIGN_OR_RETURN(options.pem_root_certs,
                   Within(ReadCertificate(config.tls.ca), "{}", config.where.at("tls.ca")));
  options.pem_key_cert_pairs.push_back({identity.key, identity.certificate});
  return grpc::SslServerCredentials(options);
}

void Configure(grpc::ServerBuilder& builder) {
  constexpr int kEnvelopeBytes = 1024;
  const int ping_ms = static_cast<int>(kPingInterval.count());
  builder.SetMaxReceiveMessageSize(kMaxFrameBytes + kEnvelopeBytes);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 2 * ping_ms);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, ping_ms);
  // By default gRPC drops a client that pings more often than every five minutes.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, ping_ms / 6);
}

}  // namespace

struct Server::Parts {
  std::unique_ptr<Coordinator> coordinator;
  std::unique_ptr<grpc::Service> service;
  std::unique_ptr<grpc::Server> rpc;
  std::unique_ptr<Monitor> monitor;
  Address address;
};

Server::Server() : parts_(std::make_unique<Parts>()) {}

Result<std::unique_ptr<Server>> Server::Start(JobConfig config,
                                              std::shared_ptr<spdlog::logger> log) {
  static std::once_flag plugins;
  std::call_once(plugins, [] {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  });

  // These come first, so that a mistake here leaves no state folder behind.
  const std::string listen_key = config.where.at("server.listen");
  RETURN_IF_ERROR(Within(CheckCanListen(config.listen), "{}", listen_key));
  std::unique_ptr<Server> server(new Server());
  Parts& parts = *server->parts_;
  if (config.monitor) {
    const std::string& key = config.where.at("server.monitor");
    RETURN_IF_ERROR(Within(CheckCanListen(*config.monitor), "{}", key));
    ASSIGN_OR_RETURN(parts.monitor, Within(Monitor::Start(*config.monitor), "{}", key));
    RETURN_IF_ERROR(Within(CheckCanListen(config.listen), "{}", listen_key));  // The same port?
  }
  ASSIGN_OR_RETURN(const auto credentials, LoadCredentials(config));
  parts.address = config.listen;
  ASSIGN_OR_RETURN(parts.coordinator, Coordinator::Open(std::move(config), std::move(log)));
  Coordinator& coordinator = *parts.coordinator;

  parts.service = MakeFederationService(coordinator);
  grpc::ServerBuilder builder;
  Configure(builder);
  int port = 0;
  builder.AddListeningPort(parts.address.ToString(), credentials, &port);
  builder.RegisterService(parts.service.get());
  parts.rpc = builder.BuildAndStart();
  if (parts.rpc == nullptr) {
    return FailedPrecondition("{}: cannot listen on {}", listen_key, parts.address.ToString());
  }
  parts.address.port = static_cast<uint16_t>(port);

  coordinator.log().info("listening on {} {}", parts.address.ToString(),
                         coordinator.config().insecure
                             ? "without TLS: anyone who can connect may take part, under any name"
                             : "with mutual TLS");
  if (parts.monitor) {
    coordinator.log().info("monitor on http://{}/healthz", parts.monitor->address().ToString());
  }
  coordinator.Start(parts.address.ToString());
  return server;
}

Server::~Server() {
  if (parts_->rpc == nullptr) return;
  parts_->coordinator->Dismiss();
  parts_->rpc->Shutdown(std::chrono::system_clock::now() + kDrainTime);
}

void Server::AdoptProcess(std::shared_ptr<spdlog::logger> log) {
  // Never freed, since gRPC's threads may outlive main.
  static auto* const sink = new std::shared_ptr<spdlog::logger>();
  *sink = std::move(log);
  gpr_set_log_function([](gpr_log_func_args* entry) {
    (*sink)->log(
        entry->severity == GPR_LOG_SEVERITY_ERROR ? spdlog::level::warn : spdlog::level::info,
        "gRPC: {}", Quoted(entry->message));
  });
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
}

const Address& Server::address() const { return parts_->address; }
bool Server::finished() const { return parts_->coordinator->finished(); }
bool Server::EveryoneKnowsOfFinish() const { return parts_->coordinator->EveryoneKnowsOfFinish(); }

}  // namespace fedpress
