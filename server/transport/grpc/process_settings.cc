#include "server/transport/grpc/process_settings.h"

#include <chrono>
#include <cstdlib>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>

#include <absl/synchronization/mutex.h>
#include <grpcpp/version_info.h>
#include <openssl/ssl.h>
#include <spdlog/logger.h>

#include "core/text.h"
#include "server/transport/new_tls_sessions.h"
#include "server/transport/rate_limiter.h"

#define FEDPRESS_GRPC_VERSION (100 * GRPC_CPP_VERSION_MAJOR + GRPC_CPP_VERSION_MINOR)

// From 1.65 on, gRPC logs through Abseil alone.
#if FEDPRESS_GRPC_VERSION >= 165
#include <absl/log/globals.h>
#include <absl/log/initialize.h>
#include <absl/log/log_sink.h>
#include <absl/log/log_sink_registry.h>
#else
#include <grpc/support/log.h>
#endif

namespace fedpress {
namespace {

// Never freed, since gRPC's threads may outlive main.
std::shared_ptr<spdlog::logger>& GrpcLog() {
  static auto* const log = new std::shared_ptr<spdlog::logger>();
  return *log;
}

void LogGrpcMessage(spdlog::level::level_enum level, std::string_view message) {
  static auto* const lines = new RateLimiter;  // Any stranger can fail a handshake.
  if (level == spdlog::level::critical || lines->Allow("", std::chrono::steady_clock::now(), 10))
    GrpcLog()->log(level, "gRPC: {}", Quoted(message));
}

#if FEDPRESS_GRPC_VERSION >= 165
class GrpcSink final : public absl::LogSink {
 public:
  void Send(const absl::LogEntry& entry) override {
    spdlog::level::level_enum level = spdlog::level::warn;
    if (entry.log_severity() == absl::LogSeverity::kInfo) level = spdlog::level::info;
    if (entry.log_severity() == absl::LogSeverity::kFatal) level = spdlog::level::critical;
    LogGrpcMessage(level, {entry.text_message().data(), entry.text_message().size()});
  }
};

void CatchGrpcMessages() {
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kInfinity);
  absl::AddLogSink(new GrpcSink());
}
#else
void CatchGrpcMessages() {
  gpr_set_log_function([](gpr_log_func_args* entry) {
    const bool is_error = entry->severity == GPR_LOG_SEVERITY_ERROR;
    LogGrpcMessage(is_error ? spdlog::level::warn : spdlog::level::info, entry->message);
  });
}
#endif

void FreeIdleBuffers(SSL* session) { SSL_set_mode(session, SSL_MODE_RELEASE_BUFFERS); }
void FreeIdleBuffersOfAll(SSL_CTX* context) { SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS); }

}  // namespace

void TuneGrpcForServing() {
#if FEDPRESS_GRPC_VERSION < 153
  // With this on, as it is by default, gRPC ignores the server's limit on read buffers. Later
  // versions have no such switch. The user's own list comes last, and so has the last word.
  std::string experiments = "-tcp_read_chunks";
  if (const char* own = std::getenv("GRPC_EXPERIMENTS")) (experiments += ',') += own;
  ::setenv("GRPC_EXPERIMENTS", experiments.c_str(), /*replace=*/1);
#endif

  // This checker is known to abort inside gRPC.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);

  SetNewTlsSessions<FreeIdleBuffers, FreeIdleBuffersOfAll>();  // gRPC has no setting for this.
}

void SendGrpcMessagesTo(std::shared_ptr<spdlog::logger> log) {
  GrpcLog() = std::move(log);
  static std::once_flag once;
  std::call_once(once, CatchGrpcMessages);
}

}  // namespace fedpress
