#include "client/connection.h"

#include <algorithm>
#include <map>

#include "client/channel.h"
#include "client/tls_diagnosis.h"
#include "core/errors.h"
#include "core/hash.h"
#include "core/pause.h"
#include "core/text.h"
#include "proto/federation.grpc.pb.h"
#include "proto/wire.h"

namespace fedpress::internal {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kFirstPause(50);
constexpr milliseconds kLongestPause(10'000);
constexpr milliseconds kReleaseTimeout(1000);

// One call's context, tied to a stop token. It has no deadline: a transfer may take as long as
// bytes move, and pings find a dead peer.
class Call {
 public:
  Call(Endpoints& endpoints, const std::string& name, const std::stop_token& stop)
      : endpoints_(endpoints), stop_(stop), on_stop_(stop, [this] { context_.TryCancel(); }) {
    if (!name.empty()) context_.AddMetadata(kNameMetadataKey, name);
  }

  grpc::ClientContext* context() { return &context_; }
  v1::Federation::Stub& stub() { return *endpoint_.stub; }

  Status Outcome(const grpc::Status& status) const {
    if (!status.ok() && stop_.stop_requested()) return Cancelled("the client was cancelled");
    Status outcome = FromGrpc(status);
    if (outcome.code() == StatusCode::kUnavailable) endpoints_.MoveOnFrom(endpoint_);
    return outcome;
  }

 private:
  Endpoints& endpoints_;
  const Endpoints::Endpoint& endpoint_ = endpoints_.current();
  grpc::ClientContext context_;
  std::stop_token stop_;
  std::stop_callback<std::function<void()>> on_stop_;
};

Status FindLastingCause(const Endpoints::Endpoint& endpoint, const Status& unavailable) {
  const std::string& message = unavailable.message();
  const bool reached_something =
      endpoint.channel->GetState(/*try_to_connect=*/false) != GRPC_CHANNEL_READY &&
      message.find("failed to connect to all addresses") != std::string::npos &&
      message.find("Failed to connect to remote host") == std::string::npos;
  return reached_something ? DiagnoseTls(endpoint.options) : Status();
}

}  // namespace

Connection::Connection(const ClientOptions& options)
    : name_(options.name), endpoints_(std::make_unique<Endpoints>(options)) {}

Connection::~Connection() = default;

Result<v1::CheckInResponse> Connection::CheckIn(const v1::CheckInRequest& request,
                                                const std::stop_token& stop) {
  Call call(*endpoints_, name_, stop);
  v1::CheckInResponse response;
  RETURN_IF_ERROR(call.Outcome(call.stub().CheckIn(call.context(), request, &response)));
  return response;
}

Result<v1::WatchResponse> Connection::Watch(const v1::WatchRequest& request,
                                            const std::stop_token& stop) {
  Call call(*endpoints_, name_, stop);

  v1::WatchResponse response;
  RETURN_IF_ERROR(call.Outcome(call.stub().Watch(call.context(), request, &response)));
  return response;
}

Result<v1::SecureResponse> Connection::Secure(const v1::SecureRequest& request,
                                              const std::stop_token& stop) {
  Call call(*endpoints_, name_, stop);
  v1::SecureResponse response;
  RETURN_IF_ERROR(call.Outcome(call.stub().Secure(call.context(), request, &response)));
  return response;
}

void Connection::Release(const std::string& token) {
  Call call(*endpoints_, name_, {});
  call.context()->set_deadline(std::chrono::system_clock::now() + kReleaseTimeout);
  v1::ReleaseRequest request;
  request.set_token(token);
  v1::ReleaseResponse response;
  call.stub().Release(call.context(), request, &response);
}

Status Connection::Download(const v1::DownloadRequest& request, const HeaderSink& on_header,
                            const FrameSink& on_frame, const std::stop_token& stop) {
  Call call(*endpoints_, name_, stop);
  const auto stream = call.stub().Download(call.context(), request);
  v1::DownloadResponse message;
  Status taken;
  for (bool first = true; taken.ok() && stream->Read(&message); first = false) {
    if (first != message.has_header()) {
      taken = DataLoss("expected a download of one header, and then frames");
    } else {
      taken = first ? on_header(message.header()) : on_frame(AsBytes(message.frame()));
    }
  }
  if (!taken.ok()) call.context()->TryCancel();
  const Status ended = call.Outcome(stream->Finish());
  // A cancelled stream drops the frames that were buffered, even if it had already ended well.
  if (stop.stop_requested()) return Cancelled("the client was cancelled");
  return taken.ok() ? ended : taken;
}

Result<v1::Receipt> Connection::Upload(const v1::UploadHeader& header, const FrameSource& frames,
                                       const std::stop_token& stop) {
  Call call(*endpoints_, name_, stop);
  const auto stream = call.stub().Upload(call.context());
  v1::UploadRequest request;
  *request.mutable_header() = header;
  v1::UploadResponse response;
  stream->Write(request);
  Status made;
  if (stream->Read(&response) && response.has_send_frames()) {
    const v1::UploadResponse::SendFrames terms = response.send_frames();
    const auto hear_more = [&] { return stream->Read(&response) && !response.has_receipt(); };
    uint64_t sent = 0;
    uint64_t taken = 0;
    made = frames(terms.skip_chunks(), [&](ByteView frame) {
      sent += frame.size();
      while (terms.window_bytes() > 0 && sent > taken + terms.window_bytes()) {
        if (!hear_more()) return false;
        taken = std::max(taken, response.receiving().bytes_taken());
      }
      request.mutable_frame()->assign(AsText(frame));
      return stream->Write(request);
    });
    stream->WritesDone();
    while (!response.has_receipt() && hear_more()) {
    }
  }
  const Status ended = call.Outcome(stream->Finish());
  RETURN_IF_ERROR(made);
  if (response.has_receipt()) return response.receipt();
  return ended.ok() ? Unavailable("the upload ended without a receipt") : ended;
}

// gRPC advances a handshake only while some thread waits on the channel, or else once in five
// seconds. So this waits there, in slices, since that wait cannot be cancelled.
void Connection::PauseUntilReconnected(milliseconds longest, const std::stop_token& stop) {
  constexpr milliseconds kSlice(100);
  grpc::Channel& transport = *endpoints_->current().channel;
  if (transport.GetState(/*try_to_connect=*/true) == GRPC_CHANNEL_READY) {
    Pause(longest, stop);
    return;
  }
  for (; longest > milliseconds(0) && !stop.stop_requested(); longest -= kSlice) {
    if (transport.WaitForConnected(std::chrono::system_clock::now() + std::min(longest, kSlice)))
      return;
  }
}

Status Connection::Retry(const RetryPolicy& policy, const std::stop_token& stop,
                         const std::function<Status()>& attempt) {
  using Clock = std::chrono::steady_clock;
  const auto log = [&](LogLevel level, const std::string& message) {
    if (policy.log) policy.log(level, message);
  };
  milliseconds longest = kFirstPause;
  std::optional<Clock::time_point> failing_since;
  std::map<const Endpoints::Endpoint*, std::string> last_reasons;
  while (!stop.stop_requested()) {
    const Clock::time_point began = Clock::now();
    const Endpoints::Endpoint& endpoint = endpoints_->current();
    Status status = attempt();
    if (status.code() != StatusCode::kUnavailable) {
      if (status.ok() && failing_since) log(LogLevel::kInfo, "the server answers again");
      return status;
    }
    // An attempt that lasted longer than a dead connection can was a working one.
    if (!failing_since || Clock::now() - began > 2 * kPingInterval) {
      failing_since = Clock::now();
      longest = kFirstPause;
    }
    milliseconds pause = longest / 2 + milliseconds(RandomId() % (longest.count() / 2 + 1));
    const bool is_news =
        std::exchange(last_reasons[&endpoint], status.message()) != status.message();
    if (is_news || longest * endpoints_->size() >= kLongestPause - kFirstPause)
      RETURN_IF_ERROR(FindLastingCause(endpoint, status));
    if (policy.give_up_after) {
      const auto left = *failing_since + *policy.give_up_after - Clock::now();
      if (left <= Clock::duration::zero()) return status;
      pause = std::min(pause, std::chrono::ceil<milliseconds>(left));
    }
    if (is_news) {
      log(LogLevel::kWarning, "the server is unavailable; retrying: " + Quoted(status.message()));
    }
    PauseUntilReconnected(pause, stop);
    longest = std::min(longest * 3 / 2, kLongestPause / static_cast<int>(endpoints_->size()));
  }
  return Cancelled("the client was cancelled");
}

}  // namespace fedpress::internal
