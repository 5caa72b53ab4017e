#ifndef FEDPRESS_SERVER_TRANSPORT_HTTPS_HTTPS_DOOR_H_
#define FEDPRESS_SERVER_TRANSPORT_HTTPS_HTTPS_DOOR_H_

#include <memory>
#include <string>
#include <vector>

#include "server/transport/enrolment_gate.h"
#include "server/transport/https/http_server.h"
#include "server/transport/https/piece_routes.h"

namespace fedpress {

// The protocol over plain HTTP/1.1, for clients behind proxies and caches.
// docs/reference/protocol.md has its routes. Relays use gRPC.
class HttpsDoor final : HttpHandler {
 public:
  // `tls` is null for plain HTTP. All must outlive this.
  static Result<std::unique_ptr<HttpsDoor>> Open(Admission& admission, EnrolmentGate& enrolment,
                                                 const LiveTlsContext* tls);

  // Takes over the connection's descriptor.
  void Accept(const Link& link, int connection) { server_.Accept(link, connection); }

  // Requests under way may go on until `deadline`. After the second, all have been answered.
  void BeginClosing(Time deadline) { server_.BeginClosing(deadline); }
  void AwaitClosed() { server_.AwaitClosed(); }

 private:
  HttpsDoor(Admission& admission, EnrolmentGate& enrolment, const LiveTlsContext* tls,
            std::string key)
      : admission_(admission),
        enrolment_(enrolment),
        vouchers_(std::move(key)),
        server_(admission.config(), tls, *this) {}

  std::vector<Route> MakeRoutes();
  void AnswerOther(Exchange& exchange) const;

  std::shared_ptr<HttpExchange> Begin(RequestHead head) override;
  HttpResponse Refuse(const std::string& source, int status, const std::string& why) override;

  Admission& admission_;
  EnrolmentGate& enrolment_;
  const Vouchers vouchers_;  // Their key is this run's alone.
  SignIn sign_in_{admission_, vouchers_};
  PieceRoutes piece_routes_{admission_, vouchers_};
  const std::vector<Route> routes_ = MakeRoutes();
  const Route other_{.answer = [this](Exchange& exchange) { AnswerOther(exchange); }};
  HttpServer server_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSPORT_HTTPS_HTTPS_DOOR_H_
