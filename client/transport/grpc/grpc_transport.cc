#include "client/transport/grpc/grpc_transport.h"

#include <algorithm>

#include "client/transport/grpc/grpc_recovery.h"
#include "client/transport/grpc/verdict.h"
#include "core/errors.h"
#include "proto/enrolment.grpc.pb.h"
#include "proto/wire.h"

namespace fedpress::internal {
namespace {

using std::chrono::milliseconds;
using Clock = std::chrono::steady_clock;
using Endpoint = GrpcEndpoints::Endpoint;

constexpr milliseconds kReleaseTimeout(1000);

// One call's context, tied to a stop token. It has no deadline: a transfer may take as long as
// bytes move, and pings find a dead peer.
class Call {
 public:
  Call(GrpcEndpoints& endpoints, const std::string& name, const std::stop_token& stop)
      : Call(endpoints, endpoints.current(), name, stop) {}

  Call(GrpcEndpoints& endpoints, std::shared_ptr<Endpoint> endpoint, const std::string& name,
       const std::stop_token& stop)
      : endpoints_(endpoints),
        endpoint_(std::move(endpoint)),
        name_(name),
        stop_(stop),
        on_stop_(stop, [this] { context_.TryCancel(); }) {
    if (!name.empty()) context_.AddMetadata(kNameMetadataKey, name);
  }

  grpc::ClientContext* context() { return &context_; }
  const std::shared_ptr<grpc::Channel>& channel() { return endpoint_->channel; }
  v1::Federation::Stub& stub() { return *endpoint_->stub; }

  template <typename Stream, typename Message>
  bool Read(Stream& stream, Message& message) {
    if (!stream.Read(&message)) return false;
    endpoints_.NoteAnswer(*endpoint_);
    return true;
  }

  grpc::Status Ping() {
    v1::WatchResponse response;
    return stub().Watch(context(), PingRequest(), &response);
  }

  Status Outcome(const grpc::Status& status) const {
    // A channel is idle after a call only if it was connected during it.
    const grpc_connectivity_state state = endpoint_->channel->GetState(/*try_to_connect=*/false);
    if (state == GRPC_CHANNEL_READY || (state == GRPC_CHANNEL_IDLE && !stop_.stop_requested()))
      endpoints_.NoteCredentialsWork();
    if (!status.ok() && stop_.stop_requested()) return Cancelled("the client was cancelled");
    Status outcome = FromGrpc(status, context_, [this] { return IsOldServer(); });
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
  // Whether a server of version 0.1 is at this address: one that answers a ping without the status
  // trailer. It may also deny the ping, as it does a relay's. The answer is not kept, since another
  // server may take the address over.
  bool IsOldServer() const {
    Call ping(endpoints_, endpoint_, name_, stop_);
    const grpc::Status answer = ping.Ping();
    if (HasStatusTrailer(answer, ping.context_)) return false;
    return FromGrpc(answer, ping.context_, [] { return false; }).code() != StatusCode::kUnavailable;
  }

  GrpcEndpoints& endpoints_;
  const std::shared_ptr<Endpoint> endpoint_;
  const std::string& name_;
  grpc::ClientContext context_;
  std::stop_token stop_;
  std::stop_callback<std::function<void()>> on_stop_;
};

}  // namespace

Result<v1::CheckInResponse> GrpcTransport::CheckIn(const v1::CheckInRequest& request,
                                                   const std::stop_token& stop) {
  Call call(endpoints_, name_, stop);
  v1::CheckInResponse response;
  RETURN_IF_ERROR(call.Outcome(call.stub().CheckIn(call.context(), request, &response)));
  return response;
}

Result<v1::WatchResponse> GrpcTransport::Watch(const v1::WatchRequest& request,
                                               const std::stop_token& stop) {
  Call call(endpoints_, name_, stop);
  v1::WatchResponse response;
  RETURN_IF_ERROR(call.Outcome(call.stub().Watch(call.context(), request, &response)));
  return response;
}

Result<v1::SecureResponse> GrpcTransport::Secure(const v1::SecureRequest& request,
                                                 const std::stop_token& stop) {
  Call call(endpoints_, name_, stop);
  v1::SecureResponse response;
  RETURN_IF_ERROR(call.Outcome(call.stub().Secure(call.context(), request, &response)));
  return response;
}

Result<v1::EnrolResponse> GrpcTransport::Enrol(const v1::EnrolRequest& request,
                                               const std::stop_token& stop) {
  Call call(endpoints_, name_, stop);
  v1::EnrolResponse response;
  RETURN_IF_ERROR(
      call.Outcome(v1::Enrolment::Stub(call.channel()).Enrol(call.context(), request, &response)));
  return response;
}

Status GrpcTransport::Ping(const std::stop_token& stop) {
  Call call(endpoints_, name_, stop);
  return call.Outcome(call.Ping());
}

void GrpcTransport::Release(const v1::ReleaseRequest& request, const std::stop_token& stop) {
  Call call(endpoints_, name_, stop);
  call.context()->set_deadline(std::chrono::system_clock::now() + kReleaseTimeout);
  v1::ReleaseResponse response;
  call.stub().Release(call.context(), request, &response);
}

Status GrpcTransport::Download(const v1::DownloadRequest& request, const HeaderSink& on_header,
                               const FrameSink& on_frame, const std::stop_token& stop) {
  Call call(endpoints_, name_, stop);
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

Result<v1::Receipt> GrpcTransport::Upload(const v1::UploadHeader& header, const FrameSource& frames,
                                          const std::stop_token& stop) {
  Call call(endpoints_, name_, stop);
  const auto stream = call.stub().Upload(call.context());
  v1::UploadRequest request;
  *request.mutable_header() = header;
  v1::UploadResponse response;
  stream->Write(request);
  Status made;
  if (call.Read(*stream, response) && response.has_send_frames()) {
    const v1::UploadResponse::SendFrames terms = response.send_frames();
    const auto read_progress = [&] {
      return call.Read(*stream, response) && !response.has_receipt();
    };
    uint64_t sent = 0;
    uint64_t taken = 0;
    made = frames(terms.skip_chunks(), [&](ByteView frame) {
      sent += frame.size();
      while (terms.window_bytes() > 0 && sent > taken + terms.window_bytes()) {
        if (!read_progress()) return false;
        taken = std::max(taken, response.receiving().bytes_taken());
      }
      request.mutable_frame()->assign(AsText(frame));
      return stream->Write(request);
    });
    stream->WritesDone();
    while (!response.has_receipt() && read_progress()) {
    }
  } else {
    stream->WritesDone();  // After a proxy's error page, gRPC would otherwise wait for ever.
  }
  const Status ended = call.Outcome(stream->Finish());
  RETURN_IF_ERROR(made);
  if (response.has_receipt()) return response.receipt();
  return ended.ok() ? Unavailable("the upload ended without a receipt") : ended;
}

std::function<bool()> GrpcTransport::ProbeForSilence(Clock::time_point began,
                                                     const std::stop_token& stop) {
  return endpoints_.ProbeForSilence(began, [&](const std::shared_ptr<Endpoint>& endpoint) {
    const bool is_answered = Call(endpoints_, endpoint, name_, stop).Ping().ok();
    if (is_answered) endpoints_.NoteAnswer(*endpoint);
    return is_answered || !stop.stop_requested();
  });
}

std::unique_ptr<Recovery> GrpcTransport::NewRecovery() {
  return std::make_unique<GrpcRecovery>(endpoints_);
}

}  // namespace fedpress::internal
