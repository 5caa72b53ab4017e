#ifndef FEDPRESS_SERVER_TRANSPORT_HTTPS_HTTP_CONNECTION_H_
#define FEDPRESS_SERVER_TRANSPORT_HTTPS_HTTP_CONNECTION_H_

#include <memory>
#include <optional>
#include <string>

#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/buffer_body.hpp>
#include <boost/beast/http/parser.hpp>

#include "server/config/host_config.h"
#include "server/transport/https/async_socket.h"
#include "server/transport/https/http_message.h"

namespace fedpress {

// Reads requests from one connection, one at a time, and writes their responses.
class HttpConnection {
 public:
  // All that is passed by reference must outlive this.
  HttpConnection(std::shared_ptr<AsyncSocket> socket, Link link, const HostConfig& config,
                 HttpHandler& handler)
      : socket_(std::move(socket)),
        link_(std::move(link)),
        peer_(link_.peer.host),
        config_(config),
        handler_(handler) {}

  // Until the connection ends. `tls` is null for plain HTTP.
  Async<void> Run(const LiveTlsContext* tls);

  // It takes no further request, and waits for its peer until `deadline` at most.
  void BeginClosing(Time deadline);

 private:
  using Parser = boost::beast::http::request_parser<boost::beast::http::buffer_body>;

  // Each of these returns false if the connection cannot go on, and may have set `refusal_`.
  Async<bool> ReadProxyHeader();
  Async<bool> ShakeHands(const LiveTlsContext& tls);
  Async<bool> ServeRequest();
  Async<bool> AwaitRequest();
  Async<bool> ReadHead(Parser& parser);
  Async<bool> ReadBody(Parser& parser, HttpExchange& exchange, Buffer& body);
  Async<bool> AwaitRoom(HttpExchange& exchange, uint64_t bytes);
  Async<bool> ReadMore(size_t most);
  Async<bool> Write(ByteView bytes);
  Async<bool> Respond(const HttpResponse& response, bool has_body);

  Async<void> SendRefusal(HttpResponse refusal);
  RequestHead HeadOf(const Parser& parser);
  Io Receive(size_t most);
  bool Refuse(int status, const std::string& why);
  bool RefuseIfLate();

  const std::shared_ptr<AsyncSocket> socket_;
  const Link link_;
  std::string peer_;            // Its host, or the one in its PROXY header.
  std::string source_ = peer_;  // Of the request in hand.
  const HostConfig& config_;
  HttpHandler& handler_;

  std::string chain_;
  boost::beast::flat_buffer input_;
  std::optional<HttpResponse> refusal_;
  std::stop_source abandoned_;
  bool is_idle_ = true;
  bool is_closing_ = false;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSPORT_HTTPS_HTTP_CONNECTION_H_
