#include "server/transport/grpc/grpc_door.h"

#include <mutex>
#include <thread>

#include <grpc/grpc.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/resource_quota.h>

#include "compression/frame.h"
#include "core/errors.h"
#include "core/pause.h"
#include "proto/protocol.h"

namespace fedpress {
namespace {

using namespace std::chrono_literals;

void Configure(grpc::ServerBuilder& builder, const Limits& limits) {
  constexpr int kCallsPerConnection = 16;
  constexpr size_t kBytesPerConnection = 32 << 10;
  const auto milliseconds = [](std::chrono::milliseconds time) {
    return static_cast<int>(time.count());
  };
  builder.SetMaxReceiveMessageSize(kMaxRequestBytes);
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

Result<std::unique_ptr<GrpcDoor>> GrpcDoor::Open(Admission& admission, EnrolmentGate& enrolment,
                                                 const LiveCredentials* tls) {
  static std::once_flag plugins;
  std::call_once(plugins, [] {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  });
  std::unique_ptr<GrpcDoor> door(new GrpcDoor(admission, enrolment, tls));
  grpc::ServerBuilder builder;
  Configure(builder, admission.config().limits);
  for (const auto& service : door->services_) builder.RegisterService(service.get());
  builder.RegisterService(&door->enrolment_);
  const auto acceptor_with = [&](const std::shared_ptr<grpc::ServerCredentials>& credentials) {
    return builder.experimental().AddExternalConnectionAcceptor(
        grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD, credentials);
  };
  door->acceptor_ =
      acceptor_with(tls != nullptr ? tls->requiring() : grpc::InsecureServerCredentials());
  if (tls != nullptr) door->enrolling_acceptor_ = acceptor_with(tls->asking());
  door->server_ = builder.BuildAndStart();
  if (door->server_ == nullptr) return Internal("gRPC did not start");
  return door;
}

void GrpcDoor::Accept(int listening, int connection) {
  Acceptor::NewConnectionParameters parameters{listening, connection};
  const bool is_enrolling = tls_ != nullptr && tls_->is_enrolling();
  (is_enrolling ? enrolling_acceptor_ : acceptor_)->HandleNewConnection(&parameters);
}

// Shutdown would wait until its deadline for any idle client that does not answer gRPC's GOAWAY. So
// all calls are cancelled as soon as no transfer is under way.
void GrpcDoor::Close(Time deadline) {
  const std::jthread cutter([this](const std::stop_token& done) {
    while (Pause(200ms, done)) {
      if (admission_.transfers().IsIdle()) grpc_server_cancel_all_calls(server_->c_server());
    }
  });
  server_->Shutdown(std::chrono::system_clock::now() +
                    (deadline - std::chrono::steady_clock::now()));
}

}  // namespace fedpress
