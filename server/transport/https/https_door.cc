#include "server/transport/https/https_door.h"

#include <algorithm>
#include <utility>

#include "core/crypto.h"
#include "core/descriptors.h"
#include "core/text.h"
#include "server/transport/https/cors.h"
#include "server/transport/https/upload_routes.h"

namespace fedpress {
namespace {

bool HasPath(const Route& route, std::string_view path) {
  return route.path.ends_with('/') ? path.starts_with(route.path) : path == route.path;
}

// Answers a Connect call by handle(call, request, response, unary).
template <typename Request, typename Response>
std::function<void(Exchange&)> Connect(auto handle) {
  return [handle](Exchange& exchange) {
    exchange.AnswerUnary<Request, Response>(std::bind_front(handle, std::ref(exchange.call())));
  };
}

void AnswerEnrol(EnrolmentGate& gate, Exchange& exchange) {
  const Claim claim{.link = exchange.head().link, .source = exchange.head().source};
  exchange.AnswerUnary<v1::EnrolRequest, v1::EnrolResponse>(
      [&](const auto& request, auto& response, const Unary& unary) {
        gate.Handle(claim, request, response, unary.done);
      });
}

}  // namespace

Result<std::unique_ptr<HttpsDoor>> HttpsDoor::Open(Admission& admission, EnrolmentGate& enrolment,
                                                   const LiveTlsContext* tls) {
  std::string key = RandomKey();
  RETURN_IF_ERROR(CheckSpareDescriptors(HttpServer::DescriptorsFor(admission.config())));
  return std::unique_ptr<HttpsDoor>(new HttpsDoor(admission, enrolment, tls, std::move(key)));
}

std::vector<Route> HttpsDoor::MakeRoutes() {
  using enum Route::Access;
  const auto shared = [](Call& call, const auto& request, auto& response, const Unary& unary) {
    Handle(call, request, response, unary);
  };
  // A client that makes such a call has done with its download.
  const auto after_download = [](auto handle) {
    return [handle](Call& call, const auto& request, auto& response, const Unary& unary) {
      if (call.CallerOf(request).ok()) call.job()->pieces.Return(call.who());
      handle(call, request, response, unary);
    };
  };
  const auto sign_in = [this](Exchange& exchange) {
    exchange.AnswerUnary<v1::SignInRequest, v1::SignInResponse>(
        std::bind_front(&SignIn::Handle, &sign_in_, exchange.head().source));
  };
  const auto get_piece = std::bind_front(&PieceRoutes::Get, &piece_routes_);
  return {
      {"POST", "/fedpress.v1.Federation/CheckIn", "a check-in", kWaiting,
       Connect<v1::CheckInRequest, v1::CheckInResponse>(after_download(shared))},
      {"POST", "/fedpress.v1.Federation/Watch", "a lease renewal", kWorking,
       Connect<v1::WatchRequest, v1::WatchResponse>(shared)},
      {"POST", "/fedpress.v1.Federation/Release", "a returned task", kWorking,
       Connect<v1::ReleaseRequest, v1::ReleaseResponse>(after_download(shared))},
      {"POST", "/fedpress.v1.Federation/Secure", "a step of a secure round", kWorking,
       Connect<v1::SecureRequest, v1::SecureResponse>(shared)},
      {"POST", "/fedpress.v1.Https/SignIn", "a sign-in", kAnyone, sign_in},
      {"POST", "/fedpress.v1.Enrolment/Enrol", "an enrolment", kAnyone,
       std::bind_front(AnswerEnrol, std::ref(enrolment_))},
      {"POST", "/fedpress.v1.Https/ListPieces", "a download", kWorking,
       Connect<v1::DownloadRequest, v1::PieceList>(
           std::bind_front(&PieceRoutes::List, &piece_routes_))},
      {"POST", "/fedpress.v1.Https/OpenUpload", "an update", kWorking,
       Connect<v1::UploadHeader, v1::UploadState>(after_download(OpenUpload))},
      {"POST", kUploadsPath, "an update", kSending, AppendToUpload, TokenOfUpload},
      {"POST", "/fedpress.v1.Host/Call", "an admin call", kAdmin,
       Connect<v1::HostRequest, v1::HostResponse>(shared)},
      {"GET", PieceRoutes::kPath, "a piece", kAnyone, get_piece},
      {"HEAD", PieceRoutes::kPath, "a piece", kAnyone, get_piece},
  };
}

std::shared_ptr<HttpExchange> HttpsDoor::Begin(RequestHead head) {
  const auto found = std::ranges::find_if(routes_, [&](const Route& route) {
    return route.method == head.method && HasPath(route, head.path);
  });
  return std::make_shared<Exchange>(std::move(head), found != routes_.end() ? *found : other_,
                                    admission_, sign_in_);
}

void HttpsDoor::AnswerOther(Exchange& exchange) const {
  const RequestHead& head = exchange.head();
  std::vector<std::string> methods;
  for (const Route& route : routes_) {
    if (HasPath(route, head.path)) methods.emplace_back(route.method);
  }
  if (methods.empty()) {
    return exchange.Reject(404, "unimplemented",
                           "this is a fedpress server, which has nothing at " + Quoted(head.path));
  }
  if (head.method == "OPTIONS") {
    if (IsListedOrigin(admission_.config().https, head)) return exchange.Send({.status = 204});
    return exchange.Reject(403, "permission_denied", "https.origins does not list this origin");
  }
  HttpResponse refusal = Rejection(405, "unimplemented", "expected " + methods.front());
  refusal.headers.emplace_back("Allow", Joined(methods));
  exchange.Send(std::move(refusal));
}

HttpResponse HttpsDoor::Refuse(const std::string& source, int status, const std::string& why) {
  const bool is_past_limit = status != 400 && status != 426;
  admission_.NoteRefusal(
      "a request", source,
      {is_past_limit ? StatusCode::kUnavailable : StatusCode::kInvalidArgument, why});
  HttpResponse refusal =
      Rejection(status, is_past_limit ? "resource_exhausted" : "invalid_argument", why);
  if (status == 426) refusal.headers.emplace_back("Upgrade", "TLS/1.2, HTTP/1.1");
  return refusal;
}

}  // namespace fedpress
