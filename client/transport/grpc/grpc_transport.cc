#include "client/connection.h"

#include <algorithm>
#include <map>

#include <openssl/asn1.h>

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
using Clock = std::chrono::steady_clock;
using Endpoint = Endpoints::Endpoint;

constexpr milliseconds kFirstPause(50);
constexpr milliseconds kLongestPause(10'000);
constexpr milliseconds kReleaseTimeout(1000);
constexpr milliseconds kShortestDiagnosis(1000);

// One call's context, tied to a stop token. It has no deadline: a transfer may take as long as
// bytes move, and pings find a dead peer.
class Call {
 public:
  Call(Endpoints& endpoints, const std::string& name, const std::stop_token& stop)
      : Call(endpoints, endpoints.current(), name, stop) {}

  Call(Endpoints& endpoints, std::shared_ptr<Endpoint> endpoint, const std::string& name,
       const std::stop_token& stop)
      : endpoints_(endpoints),
        endpoint_(std::move(endpoint)),
        name_(name),
        stop_(stop),
        on_stop_(stop, [this] { context_.TryCancel(); }) {
    if (!name.empty()) context_.AddMetadata(kNameMetadataKey, name);
  }

  grpc::ClientContext* context() { return &context_; }
  v1::Federation::Stub& stub() { return *endpoint_->stub; }

  template <typename Stream, typename Message>
  bool Read(Stream& stream, Message& message) {
    if (!stream.Read(&message)) return false;
    endpoints_.NoteAnswer(*endpoint_);
    return true;
  }

  // Asks about a task of no job. Any server answers that at once, and it changes nothing there.
  grpc::Status Ping() {
    constexpr size_t kTokenBytes = 32;
    v1::WatchRequest request;
    request.set_token(std::string(kTokenBytes, '\0'));
    request.set_at_once(true);
    v1::WatchResponse response;
    return stub().Watch(context(), request, &response);
  }

  Status Outcome(const grpc::Status& status) const {
    // A channel is idle after a call only if it was connected during it.
    const grpc_connectivity_state state = endpoint_->channel->GetState(/*try_to_connect=*/false);
    if (state == GRPC_CHANNEL_READY || (state == GRPC_CHANNEL_IDLE && !stop_.stop_requested()))
      endpoints_.NoteCredentialsWork();
    if (!status.ok() && stop_.stop_requested()) return Cancelled("the client was cancelled");
    Status outcome = FromGrpc(status, context_, [this] { return IsUnmarkingServer(); });
    if (outcome.code() != StatusCode::kUnavailable) {
      endpoints_.NoteAnswer(*endpoint_);
    } else if (stop_.stop_requested()) {
      return Cancelled("the client was cancelled");
    } else {
      endpoints_.MoveOnFrom(*endpoint_);
    }
    return outcome;
  }

 private:
  // Asked anew each time, since another server may have taken the address. A relay's ping is
  // denied.
  bool IsUnmarkingServer() const {
    Call other(endpoints_, endpoint_, name_, stop_);
    const grpc::Status answer = other.Ping();
    return !IsMarked(answer, other.context_) && FromGrpc(answer, other.context_, [] {
                                                  return false;
                                                }).code() != StatusCode::kUnavailable;
  }

  Endpoints& endpoints_;
  const std::shared_ptr<Endpoint> endpoint_;
  const std::string& name_;
  grpc::ClientContext context_;
  std::stop_token stop_;
  std::stop_callback<std::function<void()>> on_stop_;
};

// gRPC's words serve only to spare a handshake with a host that cannot be reached.
bool MayHaveFailedHandshake(const Endpoint& endpoint, const Status& unavailable) {
  const std::string& message = unavailable.message();
  return endpoint.channel->GetState(/*try_to_connect=*/false) != GRPC_CHANNEL_READY &&
         message.find("failed to connect to all addresses") != std::string::npos &&
         message.find("Failed to connect to remote host") == std::string::npos;
}

// The start of `text` as valid UTF-8, without which Protocol Buffers refuses the whole message.
std::string ReasonText(std::string_view text) {
  constexpr size_t kMostBytes = 1000;
  constexpr size_t kLongestCharacter = 4;
  std::string valid;
  while (!text.empty() && valid.size() < kMostBytes) {
    unsigned long code = 0;
    const int size = UTF8_getc(reinterpret_cast<const unsigned char*>(text.data()),
                               static_cast<int>(std::min(text.size(), kLongestCharacter)), &code);
    const bool is_character = size > 0 && code <= 0x10FFFF && (code < 0xD800 || code > 0xDFFF);
    valid += is_character ? text.substr(0, size) : "\uFFFD";
    text.remove_prefix(is_character ? size : 1);
  }
  return valid;
}

}  // namespace

Connection::Connection(const ClientOptions& options)
    : name_(options.name), endpoints_(std::make_unique<Endpoints>(options)) {}

Connection::~Connection() = default;

bool Connection::credentials_work() const { return endpoints_->credentials_work(); }
void Connection::NoteCredentialsWork() { endpoints_->NoteCredentialsWork(); }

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

Status Connection::Ping(const std::stop_token& stop) {
  Call call(*endpoints_, name_, stop);
  return call.Outcome(call.Ping());
}

void Connection::Release(const std::string& token, std::string_view reason,
                         const std::stop_token& stop) {
  Call call(*endpoints_, name_, stop);
  call.context()->set_deadline(std::chrono::system_clock::now() + kReleaseTimeout);
  v1::ReleaseRequest request;
  request.set_token(token);
  request.set_reason(ReasonText(reason));
  v1::ReleaseResponse response;
  call.stub().Release(call.context(), request, &response);
}

Status Connection::Download(const v1::DownloadRequest& request, const HeaderSink& on_header,
                            const FrameSink& on_frame, const std::stop_token& stop) {
  Call call(*endpoints_, name_, stop);
  const auto stream = call.stub().Download(call.context(), request);
  v1::DownloadResponse message;
  Status taken;
  for (bool first = true; taken.ok() && call.Read(*stream, message); first = false) {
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
  if (call.Read(*stream, response) && response.has_send_frames()) {
    const v1::UploadResponse::SendFrames terms = response.send_frames();
    const auto hear_more = [&] { return call.Read(*stream, response) && !response.has_receipt(); };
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
  } else {
    stream->WritesDone();  // After a proxy's error page, gRPC would otherwise wait for ever.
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
  const std::shared_ptr<Endpoint> endpoint = endpoints_->current();
  grpc::Channel& transport = *endpoint->channel;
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
  struct Trouble {
    std::string reason;  // In gRPC's words.
    Status cause;        // What a handshake of our own has shown.
  };
  const auto log = [&](LogLevel level, const std::string& message) {
    if (policy.log) policy.log(level, message);
  };
  milliseconds longest = kFirstPause;
  std::optional<Clock::time_point> failing_since;
  const auto time_left = [&] {
    if (!policy.give_up_after) return milliseconds::max();
    return *policy.give_up_after - std::chrono::floor<milliseconds>(Clock::now() - *failing_since);
  };
  std::map<size_t, Trouble> troubles;  // By the address's position.
  while (!stop.stop_requested()) {
    const Clock::time_point began = Clock::now();
    const std::shared_ptr<Endpoint> endpoint = endpoints_->current();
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

    Trouble& trouble = troubles[endpoint->position];
    bool is_news = std::exchange(trouble.reason, status.message()) != status.message();
    if (!MayHaveFailedHandshake(*endpoint, status)) {
      trouble.cause = {};
    } else if (is_news || longest * endpoints_->size() >= kLongestPause - kFirstPause) {
      TlsDiagnosis found = DiagnoseTls(endpoint->options, stop,
                                       std::clamp(time_left(), kShortestDiagnosis, kTlsPatience));
      if (stop.stop_requested()) break;
      if (found.blames_client) return found.cause;
      is_news = is_news || found.cause.message() != trouble.cause.message();
      trouble.cause = std::move(found.cause);
    }
    // Every address gets its chance first.
    if (!credentials_work() && troubles.size() == endpoints_->size()) {
      for (const auto& [position, other] : troubles) RETURN_IF_ERROR(other.cause);
    }
    if (!trouble.cause.ok()) status = Unavailable("{}", trouble.cause.message());

    if (time_left() <= milliseconds(0)) return status;
    if (is_news) {
      log(LogLevel::kWarning, "the server is unavailable; retrying: " + Quoted(status.message()));
    }
    // A channel would stay with a proxy that only fails, and waits up to two minutes to look up a
    // name that it once could not. A new one looks the name up now.
    if (Clock::now() - std::max(*failing_since, endpoint->made_at) > kLongestPause)
      endpoints_->Reconnect(*endpoint);
    const milliseconds pause = longest / 2 + milliseconds(RandomId() % (longest.count() / 2 + 1));
    PauseUntilReconnected(std::min(pause, time_left()), stop);
    longest = std::min(longest * 3 / 2, kLongestPause / static_cast<int>(endpoints_->size()));
  }
  return Cancelled("the client was cancelled");
}

SilenceCheck::SilenceCheck(Connection& connection, Timeout timeout) {
  if (!timeout) return;
  const milliseconds half = std::min<milliseconds>(*timeout, std::chrono::years(10)) / 2;
  asker_ =
      std::jthread([this, &connection, half, began = Clock::now()](const std::stop_token& over) {
        if (!Pause(half, over)) return;
        Endpoints& endpoints = *connection.endpoints_;
        const std::shared_ptr<Endpoint> endpoint = endpoints.current();
        const Clock::time_point asked_at = Clock::now();
        Call ping(endpoints, endpoint, connection.name_, over);
        if (const grpc::Status answer = ping.Ping(); answer.ok() || !over.stop_requested()) {
          if (answer.ok()) endpoints.NoteAnswer(*endpoint);
          return;  // A failure is no silence either, and the call itself will have met it too.
        }
        conclude_ = [=, &endpoints] {
          const Clock::time_point heard_at = endpoint->heard_at;
          return heard_at < asked_at &&
                 endpoints.NoteSilence(*endpoint, Clock::now() - std::max(began, heard_at));
        };
      });
}

bool SilenceCheck::MoveOnIfSilent() {
  asker_ = {};
  return conclude_ && conclude_();
}

}  // namespace fedpress::internal
