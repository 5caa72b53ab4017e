#include "client/transport/http/http_server_link.h"

#include <algorithm>
#include <ctime>
#include <utility>

#include "client/transport/connection_options.h"
#include "core/errors.h"
#include "proto/connect.h"

namespace fedpress::internal {
namespace {

using std::chrono::milliseconds;
using Clock = std::chrono::steady_clock;

constexpr size_t kMostMessageBytes = 256 << 20;  // For a manifest.
constexpr std::chrono::seconds kLongestRetryAfter = std::chrono::hours(24);

HttpRequest ConnectRequest(std::string_view method, const google::protobuf::MessageLite& message,
                           milliseconds timeout) {
  return {"POST",
          fmt::format("/fedpress.v1.{}", method),
          {{"content-type", kProtoMediaType}},
          message.SerializeAsString(),
          timeout};
}

// Text from the server that goes into a header must not be able to end it.
bool IsOneWord(std::string_view text) {
  return std::ranges::all_of(text, [](char letter) { return letter > ' ' && letter <= '~'; });
}

bool IsFromGrpc(const HttpReply& reply) {
  return MediaTypeOf(reply.headers).starts_with("application/grpc");
}

std::string DescribeStranger(const HttpReply& reply) {
  const std::string type = MediaTypeOf(reply.headers);
  if (IsFromGrpc(reply)) return "that is the server's gRPC port; dial the one of server.https";
  // The door's own refusals of a request, and Connect proxies', say why in JSON.
  const bool is_readable = type == kJsonMediaType || type == "text/plain";
  return fmt::format("the answer is not the server's own: HTTP status {}{}", reply.status,
                     is_readable ? ", " + Quoted(Trimmed(reply.body)) : "");
}

}  // namespace

HttpConnection::HttpConnection(const ClientOptions& options, bool has_other_servers)
    : url(*Url::Parse(options.server)),
      poll_timeout(has_other_servers ? 2 * kEagerPingInterval : HttpServerLink::kTimeout) {}

Status HttpServerLink::Call(std::string_view method, const google::protobuf::MessageLite& request,
                            google::protobuf::MessageLite& response, milliseconds timeout) {
  HttpRequest http = ConnectRequest(method, request, timeout);
  http.headers.emplace_back(kTimeoutHeader, std::to_string(timeout.count()));
  return Read(SendAsClient(std::move(http)), response);
}

Status HttpServerLink::CallAsAnyone(std::string_view method,
                                    const google::protobuf::MessageLite& request,
                                    google::protobuf::MessageLite& response) {
  return Read(Send(ConnectRequest(method, request, kTimeout), kMostMessageBytes), response);
}

HttpReply HttpServerLink::SendAsClient(HttpRequest request) {
  const ClientOptions& options = endpoint_->options;
  if (!options.name.empty())
    request.headers.emplace_back(kNameHeader, PercentEncoded(options.name));
  for (bool has_signed_in = false;; has_signed_in = true) {
    HttpRequest attempt = request;
    MutexLock lock(endpoint_->mutex);
    if (!endpoint_->token.empty())
      attempt.headers.emplace_back("authorization", "Bearer " + endpoint_->token);
    lock.Unlock();
    HttpReply reply = Send(std::move(attempt), kMostMessageBytes);
    const std::string challenge = HeaderOf(reply.headers, kChallengeHeader);
    if (reply.status != 401 || challenge.empty()) return reply;
    if (has_signed_in)
      return {
          Unavailable("the server does not take the token that it has just given; does a proxy "
                      "drop Authorization?")};
    if (Status signed_in = SignIn(challenge); !signed_in.ok()) return {std::move(signed_in)};
  }
}

Status HttpServerLink::SignIn(const std::string& challenge) {
  const ClientOptions& options = endpoint_->options;
  if (options.insecure) {
    return Unauthenticated(
        "the server at {} wants a certificate; `fedpress enroll` makes credentials for it",
        options.server);
  }
  if (!IsOneWord(challenge)) return Unavailable("the server's challenge is malformed");
  v1::SignInRequest request;
  request.set_certificates(PlainPem(options.certificate));
  request.set_challenge(challenge);
  request.set_host(options.server_name.empty() ? endpoint_->url.address.host
                                               : Lowercase(options.server_name));
  ASSIGN_OR_RETURN(*request.mutable_signature(),
                   SignerOf(options)(SignInStatement(request.host(), challenge)));
  v1::SignInResponse response;
  RETURN_IF_ERROR(CallAsAnyone("Https/SignIn", request, response));
  if (!IsOneWord(response.token())) return Unavailable("the server's token is malformed");
  const MutexLock lock(endpoint_->mutex);
  endpoint_->token = response.token();
  return {};
}

HttpReply HttpServerLink::Send(HttpRequest request, size_t most_bytes, std::string room) {
  const Clock::time_point began = Clock::now();
  if (began < endpoint_->not_before.load())
    return {Unavailable("the server has asked to be left alone for now")};
  if (!request.url.starts_with('/') || !IsOneWord(request.url))
    return {Unavailable("the server has given a malformed path")};
  request.url.insert(0, endpoint_->url.ToString());
  const milliseconds timeout = request.timeout;

  std::stop_source stop;
  const auto end = [&] { stop.request_stop(); };
  const std::stop_callback on_stop(stop_, end);
  const std::stop_callback on_abandoned(endpoint_->abandoned.get_token(), end);
  HttpReply reply = RoundTrip(endpoint_->options.http, std::move(request), most_bytes,
                              stop.get_token(), std::move(room));

  if (reply.status == 426 && !endpoint_->url.has_tls) {
    reply.failure = Unauthenticated(
        "the server at {} wants TLS; `fedpress enroll --https` makes credentials for it",
        endpoint_->options.server);
  }
  if (reply.status >= 300) {
    const std::chrono::seconds asked =
        std::min(RetryAfter(reply.headers, std::time(nullptr)), kLongestRetryAfter);
    if (asked.count() > 0) endpoint_->not_before = Clock::now() + asked;
  }
  {
    const MutexLock lock(endpoint_->mutex);
    endpoint_->distrust =
        reply.failure.code() == StatusCode::kUnauthenticated ? reply.failure : Status();
  }
  if (reply.failure.ok() || stop_.stop_requested()) return reply;
  if (reply.status == 0) AbandonIfSilent(began, timeout);
  reply.failure = Unavailable(
      "{}", stop.stop_requested() ? "the server has stopped answering" : reply.failure.message());
  return reply;
}

// A transfer may wait long for a slow link. The watcher's poll is the first to find that the server
// has gone, and ends it.
void HttpServerLink::AbandonIfSilent(Clock::time_point began, milliseconds timeout) {
  if (timeout != endpoint_->poll_timeout || Clock::now() - began < timeout ||
      endpoint_->heard_at.load() > began)
    return;
  endpoints_.MoveOnFrom(*endpoint_);
  endpoints_.Reconnect(*endpoint_);
  endpoint_->abandoned.request_stop();
}

Status HttpServerLink::Read(const HttpReply& reply, google::protobuf::MessageLite& response) {
  if (!reply.failure.ok() || reply.status != 200 || MediaTypeOf(reply.headers) != kProtoMediaType ||
      !response.ParseFromString(reply.body))
    return Failure(reply);
  endpoints_.NoteAnswer(*endpoint_);
  return {};
}

Status HttpServerLink::Failure(const HttpReply& reply) {
  if (stop_.stop_requested()) return Cancelled("the client was cancelled");
  Status failure = reply.failure;
  if (failure.ok() || IsFromGrpc(reply)) {
    const std::optional<Status> verdict =
        ConnectError::Parse(HeaderOf(reply.headers, kStatusHeader), reply.body);
    if (verdict) endpoints_.NoteAnswer(*endpoint_);
    const bool is_final = verdict && reply.status >= 400 && reply.status < 500;
    failure = is_final ? *verdict
                       : Unavailable("{}", verdict ? verdict->message() : DescribeStranger(reply));
  }
  if (failure.code() == StatusCode::kUnavailable) endpoints_.MoveOnFrom(*endpoint_);
  return failure;
}

}  // namespace fedpress::internal
