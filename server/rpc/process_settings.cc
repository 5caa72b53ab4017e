#include "server/rpc/process_settings.h"

#include <chrono>
#include <cstdlib>
#include <string>
#include <utility>

#include <absl/synchronization/mutex.h>
#include <grpc/support/log.h>
#include <openssl/ssl.h>
#include <spdlog/logger.h>

#include "core/text.h"
#include "server/admission/rate_limiter.h"

namespace fedpress {

void TuneGrpcForServing() {
  // With this on, as it is by default, gRPC 1.51 ignores the server's limit on read buffers. The
  // user's own list comes last, and so has the last word.
  std::string experiments = "-tcp_read_chunks";
  if (const char* own = std::getenv("GRPC_EXPERIMENTS")) (experiments += ',') += own;
  ::setenv("GRPC_EXPERIMENTS", experiments.c_str(), /*replace=*/1);

  // This checker is known to abort inside gRPC.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);

  // Idle TLS sessions free their buffers. gRPC has no setting for this, but OpenSSL tells of each
  // session that it makes.
  const auto on_new_session = [](void* session, void*, CRYPTO_EX_DATA*, int, auto, void*) {
    SSL_set_mode(static_cast<SSL*>(session), SSL_MODE_RELEASE_BUFFERS);
  };
  SSL_get_ex_new_index(0, nullptr, on_new_session, nullptr, nullptr);
}

void SendGrpcMessagesTo(std::shared_ptr<spdlog::logger> log) {
  // Never freed, since gRPC's threads may outlive main.
  static auto* const sink = new std::shared_ptr<spdlog::logger>();
  *sink = std::move(log);
  gpr_set_log_function([](gpr_log_func_args* entry) {
    static auto* const lines = new RateLimiter(10);  // Any stranger can fail a handshake.
    if (!lines->Allow("", std::chrono::steady_clock::now())) return;
    (*sink)->log(
        entry->severity == GPR_LOG_SEVERITY_ERROR ? spdlog::level::warn : spdlog::level::info,
        "gRPC: {}", Quoted(entry->message));
  });
}

}  // namespace fedpress
