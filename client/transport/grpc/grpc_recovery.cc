#include "client/transport/grpc/grpc_recovery.h"

#include <algorithm>
#include <utility>

#include "client/transport/grpc/tls_diagnosis.h"
#include "core/errors.h"
#include "core/pause.h"

namespace fedpress::internal {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kShortestDiagnosis(1000);
constexpr milliseconds kReplaceChannelAfter(10'000);

// Only the handshake of DiagnoseTls gives a cause. gRPC's message is read just to skip that
// handshake with a host that cannot be reached at all.
bool MayHaveFailedHandshake(const GrpcEndpoints::Endpoint& endpoint, const Status& unavailable) {
  const std::string& message = unavailable.message();
  return endpoint.channel->GetState(/*try_to_connect=*/false) != GRPC_CHANNEL_READY &&
         message.find("failed to connect to all addresses") != std::string::npos &&
         message.find("Failed to connect to remote host") == std::string::npos;
}

// gRPC advances a handshake only while some thread waits on the channel, or else once in five
// seconds. So this waits there, in slices, since that wait cannot be cancelled.
void PauseUntilReconnected(grpc::Channel& channel, milliseconds longest,
                           const std::stop_token& stop) {
  constexpr milliseconds kSlice(100);
  if (channel.GetState(/*try_to_connect=*/true) == GRPC_CHANNEL_READY) {
    Pause(longest, stop);
    return;
  }
  for (; longest > milliseconds(0) && !stop.stop_requested(); longest -= kSlice) {
    if (channel.WaitForConnected(std::chrono::system_clock::now() + std::min(longest, kSlice)))
      return;
  }
}

}  // namespace

Recovery::Diagnosis GrpcRecovery::Diagnose(const Status& failure, bool check_again,
                                           milliseconds time_left, const std::stop_token& stop) {
  Failure& last = last_failures_[attempted_->position];
  bool is_new = std::exchange(last.message, failure.message()) != failure.message();
  if (!MayHaveFailedHandshake(*attempted_, failure)) {
    last.tls_cause = {};
  } else if (is_new || check_again) {
    TlsDiagnosis found = DiagnoseTls(attempted_->options, stop,
                                     std::clamp(time_left, kShortestDiagnosis, kTlsTimeout));
    if (stop.stop_requested()) return {Cancelled("the client was cancelled")};
    if (found.blames_client) return {found.cause};
    is_new = is_new || found.cause.message() != last.tls_cause.message();
    last.tls_cause = std::move(found.cause);
  }
  if (last.tls_cause.ok() && failure.message().find("ALPN") != std::string::npos) {
    last.tls_cause = Unauthenticated(
        "the server at {0} does not speak gRPC; if that is an HTTPS door or a proxy, dial "
        "https://{0}",
        attempted_->options.server);
  }
  // A server that cannot be verified ends the call only once every address has been tried.
  if (!endpoints_.credentials_work() && last_failures_.size() == endpoints_.size()) {
    for (const auto& [position, other] : last_failures_) {
      if (!other.tls_cause.ok()) return {other.tls_cause};
    }
  }
  return {last.tls_cause.ok() ? failure : Unavailable("{}", last.tls_cause.message()), is_new};
}

void GrpcRecovery::Wait(milliseconds pause, std::chrono::steady_clock::time_point failing_since,
                        const std::stop_token& stop) {
  // A channel would stay with a proxy that only fails, and waits up to two minutes to look up a
  // name that it once could not. A new one looks the name up now.
  if (GrpcEndpoints::Clock::now() - std::max(failing_since, attempted_->made_at) >
      kReplaceChannelAfter)
    endpoints_.Reconnect(*attempted_);
  const std::shared_ptr<GrpcEndpoints::Endpoint> next = endpoints_.current();
  PauseUntilReconnected(*next->channel, pause, stop);
}

}  // namespace fedpress::internal
