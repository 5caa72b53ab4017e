#include "client/transport/http/http_transport.h"

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <tuple>
#include <utility>

#include "client/transport/fork_guard.h"
#include "core/errors.h"
#include "core/pause.h"
#include "proto/connect.h"

namespace fedpress::internal {
namespace {

using std::chrono::milliseconds;
using Clock = std::chrono::steady_clock;

std::atomic<int> connected_transports = 0;

// It ends the call with kUnauthenticated if the client does not accept the server, and never has.
class HttpRecovery final : public Recovery {
 public:
  explicit HttpRecovery(HttpEndpoints& endpoints) : endpoints_(endpoints) {}

  void BeforeAttempt() override { attempted_ = endpoints_.current(); }

  Diagnosis Diagnose(const Status& failure, bool /*check_again*/, milliseconds /*time_left*/,
                     const std::stop_token& /*stop*/) override {
    const MutexLock lock(attempted_->mutex);
    if (!attempted_->distrust.ok()) distrust_ = attempted_->distrust;
    // Durations in a message differ each time, and are no news.
    std::string cause = failure.message();
    if (const size_t after = cause.find(" after "); after != std::string::npos) cause.erase(after);
    constexpr size_t kMostCausesKept = 16;
    std::set<std::string>& known = causes_[attempted_->position];
    if (known.size() == kMostCausesKept) known.clear();
    const bool is_new = known.insert(cause).second;
    const bool has_tried_all = causes_.size() == endpoints_.size();
    if (has_tried_all && !distrust_.ok() && !endpoints_.credentials_work()) return {distrust_};
    return {failure, is_new};
  }

  void Wait(milliseconds pause, Clock::time_point /*failing_since*/,
            const std::stop_token& stop) override {
    Pause(pause, stop);
  }

 private:
  HttpEndpoints& endpoints_;
  std::shared_ptr<HttpEndpoints::Endpoint> attempted_;
  std::map<size_t, std::set<std::string>> causes_;  // By the address's position.
  Status distrust_;
};

template <typename Response>
Result<Response> Poll(HttpServerLink server, std::string_view method,
                      const google::protobuf::MessageLite& request) {
  Response response;
  RETURN_IF_ERROR(server.Call(method, request, response, server.poll_timeout()));
  return response;
}

HttpRequest UploadRequestFor(const v1::UploadState::Open& open, ByteView body,
                             milliseconds timeout) {
  return {"POST",
          open.path(),
          {{"content-type", "application/octet-stream"},
           {kOffsetHeader, std::to_string(open.offset())}},
          std::string(AsText(body)),
          timeout};
}

}  // namespace

HttpTransport::~HttpTransport() {
  if (has_connected_) --connected_transports;
}

HttpServerLink HttpTransport::Connect(const std::stop_token& stop) {
  if (!has_connected_.exchange(true)) {
    WatchForForks([] { return connected_transports > 0; });
    ++connected_transports;
  }
  return {endpoints_, stop};
}

Result<v1::CheckInResponse> HttpTransport::CheckIn(const v1::CheckInRequest& request,
                                                   const std::stop_token& stop) {
  // A long poll would not show for a while that the server's certificate has been accepted.
  if (request.wait_ms() > 0 && !credentials_work() && endpoints_.current()->url.has_tls)
    RETURN_IF_ERROR(Ping(stop));
  return Poll<v1::CheckInResponse>(Connect(stop), "Federation/CheckIn", request);
}

Result<v1::WatchResponse> HttpTransport::Watch(const v1::WatchRequest& request,
                                               const std::stop_token& stop) {
  return Poll<v1::WatchResponse>(Connect(stop), "Federation/Watch", request);
}

Result<v1::SecureResponse> HttpTransport::Secure(const v1::SecureRequest& request,
                                                 const std::stop_token& stop) {
  return Poll<v1::SecureResponse>(Connect(stop), "Federation/Secure", request);
}

Result<v1::EnrolResponse> HttpTransport::Enrol(const v1::EnrolRequest& request,
                                               const std::stop_token& stop) {
  v1::EnrolResponse response;
  RETURN_IF_ERROR(Connect(stop).CallAsAnyone("Enrolment/Enrol", request, response));
  return response;
}

Status HttpTransport::Ping(const std::stop_token& stop) {
  return Watch(PingRequest(), stop).status();
}

void HttpTransport::Release(const v1::ReleaseRequest& request, const std::stop_token& stop) {
  v1::ReleaseResponse response;
  std::ignore =
      Connect(stop).Call("Federation/Release", request, response, std::chrono::seconds(1));
}

Status HttpTransport::Download(const v1::DownloadRequest& request, const HeaderSink& on_header,
                               const FrameSink& on_frame, const std::stop_token& stop) {
  HttpServerLink server = Connect(stop);
  v1::PieceList list;
  RETURN_IF_ERROR(server.Call("Https/ListPieces", request, list));
  RETURN_IF_ERROR(on_header(list.header()));
  size_t skipped = list.skip_bytes();
  for (const v1::PieceList::Piece& piece : list.pieces()) {
    ASSIGN_OR_RETURN(const ByteView frame, pieces_.Fetch(server, piece));
    if (skipped > frame.size() || skipped % 8 != 0)
      return DataLoss("the download does not resume at a chunk");
    RETURN_IF_ERROR(on_frame(frame.subspan(std::exchange(skipped, 0))));
  }
  pieces_ = {};
  return {};
}

Result<v1::Receipt> HttpTransport::Upload(const v1::UploadHeader& header, const FrameSource& frames,
                                          const std::stop_token& stop) {
  HttpServerLink server = Connect(stop);
  v1::UploadState state;
  RETURN_IF_ERROR(server.Call("Https/OpenUpload", header, state));
  if (state.has_open()) {
    Status sent;
    RETURN_IF_ERROR(frames(state.open().chunks(), [&](ByteView frame) {
      if (!state.has_open()) return false;
      sent = SendFrame(server, frame, state);
      return sent.ok();
    }));
    RETURN_IF_ERROR(sent);
  }
  if (state.has_open()) {  // The server wants more than there is, and will say what.
    RETURN_IF_ERROR(server.Read(
        server.SendAsClient(UploadRequestFor(state.open(), {}, HttpServerLink::kTimeout)), state));
  }
  if (!state.has_receipt()) return Unavailable("the upload ended without a receipt");
  return state.receipt();
}

Status HttpTransport::SendFrame(HttpServerLink& server, ByteView frame, v1::UploadState& state) {
  while (!frame.empty() && state.has_open()) {
    const ByteView body = pace_.NextBody(frame, state.open().max_bytes());
    const Clock::time_point began = Clock::now();
    const HttpReply reply = server.SendAsClient(UploadRequestFor(
        state.open(), body, HttpServerLink::kTimeout + pace_.TimeToSend(body.size())));
    pace_.NoteRequest(body.size(), Clock::now() - began, /*has_arrived=*/reply.status == 200);
    // Another server would have to start over, so neither of these turns to one.
    if (reply.status == 409) return Unavailable("the upload has to be opened again");
    if (reply.status == 413) {
      pace_.NoteTooLarge(body.size());
      if (pace_.NextBody(frame, state.open().max_bytes()).size() < body.size()) continue;
      return Unavailable(
          "a proxy refuses a body of {} bytes, which is one chunk; let it pass 1 MiB", body.size());
    }
    RETURN_IF_ERROR(server.Read(reply, state));
    frame = frame.subspan(body.size());
  }
  return {};
}

std::function<bool()> HttpTransport::ProbeForSilence(Clock::time_point began,
                                                     const std::stop_token& stop) {
  return endpoints_.ProbeForSilence(
      began, [&](const std::shared_ptr<HttpEndpoints::Endpoint>& endpoint) {
        const auto answer = Poll<v1::WatchResponse>({endpoints_, endpoint, stop},
                                                    "Federation/Watch", PingRequest());
        return answer.status().code() != StatusCode::kCancelled;
      });
}

milliseconds HttpTransport::retry_after() {
  const Clock::time_point not_before = endpoints_.current()->not_before;
  return std::max(milliseconds(0), std::chrono::ceil<milliseconds>(not_before - Clock::now()));
}

std::unique_ptr<Recovery> HttpTransport::NewRecovery() {
  return std::make_unique<HttpRecovery>(endpoints_);
}

}  // namespace fedpress::internal
