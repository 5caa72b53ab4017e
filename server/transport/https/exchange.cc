#include "server/transport/https/exchange.h"

#include <algorithm>
#include <utility>

#include <google/protobuf/util/json_util.h>

#include "core/text.h"
#include "proto/connect.h"
#include "server/transport/https/cors.h"

namespace fedpress {
namespace {

// Under the minute after which many proxies cut a request.
constexpr Milliseconds kLongestHttpPoll = std::chrono::seconds(50);

HttpResponse VerdictOf(const Status& failure) {
  ConnectError error = ConnectError::Of(failure);
  HttpResponse response =
      HttpResponse::WithText(error.http_status, kJsonMediaType, std::move(error.body));
  response.headers.emplace_back(kStatusHeader, error.code);
  if (failure.code() == StatusCode::kUnauthenticated)
    response.headers.emplace_back("WWW-Authenticate", "Bearer");
  return response;
}

}  // namespace

HttpResponse Rejection(int http_status, std::string_view code, const std::string& why) {
  return HttpResponse::WithText(http_status, kJsonMediaType, ConnectError::Body(code, why));
}

size_t Exchange::body_limit() const {
  if (route_.access == Route::Access::kAnyone) return kSmallBodyBytes;
  return route_.access == Route::Access::kSending ? kMaxFrameBytes : kMaxRequestBytes;
}

// The refusal, if the caller is not let in.
std::optional<HttpResponse> Exchange::Admit() {
  if (call_ || route_.access == Route::Access::kAnyone) return std::nullopt;
  const std::optional<std::string> chain = sign_in_.ChainOf(head_);
  if (!chain) {
    HttpResponse challenge =
        VerdictOf(Unauthenticated("expected a client certificate, or a token from SignIn"));
    challenge.headers.emplace_back(kChallengeHeader, sign_in_.Challenge());
    return challenge;
  }
  const Claim claim{.link = head_.link,
                    .source = head_.source,
                    .name = PercentDecoded(HeaderOf(head_.headers, kNameHeader)),
                    .chain = *chain,
                    .needs_free_connection = route_.access == Route::Access::kWaiting,
                    .counts_as_request = route_.access != Route::Access::kSending};
  const Rights rights = route_.access == Route::Access::kAdmin ? Rights::kAdmin : Rights::kClient;
  Status admitted = call_.emplace(Call(admission_, claim, route_.what, {rights})).admitted();
  if (admitted.ok() && route_.token) admitted = call_->JoinByToken(route_.token(*this));
  if (admitted.ok()) {
    SpareConnection();
    return std::nullopt;
  }
  call_->NoteOutcome(admitted);
  HttpResponse refusal = VerdictOf(admitted);
  if (admitted.code() == StatusCode::kUnavailable) refusal.headers.emplace_back("Retry-After", "1");
  return refusal;
}

void Exchange::AwaitRoom(uint64_t bytes, const std::stop_token& abandoned, GoOn go_on) {
  if (std::optional<HttpResponse> refusal = Admit()) return go_on(Finished(*std::move(refusal)));
  go_on_ = std::move(go_on);
  is_queued_ = true;
  admission_.transfers().Enter(*this, call().job_id(), call().who(), head_.link, bytes);
  on_abandoned_.emplace(abandoned, [this] {
    if (admission_.transfers().LeaveIfWaiting(*this))
      go_on_(Finished(VerdictOf(Unavailable("the server is stopping"))));
  });
}

void Exchange::OnMoving() {
  if (route_.token)
    call().api().clients.KeepPlace({.name = call().who(), .token = route_.token(*this)});
}

void Exchange::LeaveQueue() {
  on_abandoned_.reset();
  if (std::exchange(is_queued_, false)) admission_.transfers().Leave(*this);
}

void Exchange::Answer(Buffer body, const std::stop_token& abandoned, Respond respond) {
  body_ = std::move(body);
  has_body_ = true;
  abandoned_ = abandoned;
  respond_ = std::move(respond);
  if (std::optional<HttpResponse> refusal = Admit()) return Send(*std::move(refusal));
  route_.answer(*this);
}

// The body and its place in the queue go now, since a long poll may follow.
bool Exchange::TakeMessage(google::protobuf::Message& message) {
  const std::string type = MediaTypeOf(head_.headers);
  const std::string encoding = Lowercase(HeaderOf(head_.headers, "content-encoding"));
  const Buffer body = std::move(body_);
  LeaveQueue();
  if (type != kProtoMediaType && type != kJsonMediaType) {
    Reject(415, "unimplemented", "expected the Content-Type application/proto or application/json");
  } else if (!encoding.empty() && encoding != "identity") {
    Reject(415, "unimplemented", "expected a body that is not compressed");
  } else if (type == kJsonMediaType) {
    google::protobuf::util::JsonParseOptions options;
    options.ignore_unknown_fields = true;
    const auto parsed = google::protobuf::util::JsonStringToMessage(
        std::string(AsText(body.bytes())), &message, options);
    if (parsed.ok()) return true;
    Reject(400, "invalid_argument",
           fmt::format("the body is no {}: {}", message.GetTypeName(),
                       Quoted(std::string(parsed.message()))));
  } else {
    if (message.ParseFromArray(body.bytes().data(), static_cast<int>(body.size()))) return true;
    Reject(400, "invalid_argument", fmt::format("the body is no {}", message.GetTypeName()));
  }
  return false;
}

bool Exchange::WantsJson() const {
  if (route_.access != Route::Access::kSending) return MediaTypeOf(head_.headers) == kJsonMediaType;
  return HeaderOf(head_.headers, "accept").starts_with(kJsonMediaType);
}

Milliseconds Exchange::Patience() const {
  const auto timeout = ParseWhole<uint32_t>(HeaderOf(head_.headers, kTimeoutHeader));
  return timeout ? std::min(Milliseconds(*timeout / 2), kLongestHttpPoll) : kLongestHttpPoll;
}

void Exchange::End(const Status& status, const google::protobuf::Message& message) {
  // A client may have been revoked while it waited.
  if (const Status outcome = status.ok() && call_ ? call_->admitted() : status; !outcome.ok()) {
    if (call_) call_->NoteOutcome(outcome);
    return Send(VerdictOf(outcome));
  }
  if (!WantsJson())
    return Send(HttpResponse::WithText(200, kProtoMediaType, message.SerializeAsString()));
  std::string json;
  const bool is_written = google::protobuf::util::MessageToJsonString(message, &json).ok();
  Send(is_written ? HttpResponse::WithText(200, kJsonMediaType, std::move(json))
                  : VerdictOf(Internal("the answer has no form in JSON")));
}

void Exchange::Reject(int http_status, std::string_view code, const std::string& why) {
  Send(Rejection(http_status, code, why));
}

void Exchange::Send(HttpResponse response) {
  body_ = Buffer();
  LeaveQueue();
  respond_(Finished(std::move(response)));
}

HttpResponse Exchange::Finished(HttpResponse response) const {
  AddCorsHeaders(admission_.config().https, head_, response);
  response.closes = admission_.listener().IsOverLimit(head_.link);
  return response;
}

}  // namespace fedpress
