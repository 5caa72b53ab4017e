#include "server/transport/https/http_connection.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include <boost/beast/http/error.hpp>
#include <boost/beast/http/status.hpp>
#include <fmt/core.h>

#include "core/text.h"
#include "server/transport/https/forwarding.h"

namespace fedpress {
namespace {

namespace http = boost::beast::http;
using namespace std::chrono_literals;

constexpr size_t kMaxHeadBytes = 16 << 10;
constexpr int kMaxHeaders = 100;  // Each takes far more memory than its bytes.
constexpr size_t kReadBytes = 64 << 10;
constexpr size_t kTlsRecordBytes = 16 << 10;

constexpr Milliseconds kHeadTime = 20s;  // Also for a handshake. A shorter stall timeout holds too.
constexpr Milliseconds kIdleTime = 5min;  // Longer than load balancers keep a connection.
constexpr Milliseconds kLingerTime = 2s;

std::string TextOf(boost::beast::string_view text) { return {text.data(), text.size()}; }

std::string FormatHead(const HttpResponse& response) {
  const auto reason = http::obsolete_reason(http::int_to_status(response.status));
  std::string head = fmt::format("HTTP/1.1 {} {}\r\n", response.status, TextOf(reason));
  for (const auto& [name, value] : response.headers) head += fmt::format("{}: {}\r\n", name, value);
  size_t bytes = 0;
  for (const Mapping& part : response.body) bytes += part.bytes.size();
  if (response.status != 204 && response.status != 304)
    head += fmt::format("Content-Length: {}\r\n", bytes);
  return head + (response.closes ? "Connection: close\r\n\r\n" : "\r\n");
}

}  // namespace

Async<void> HttpConnection::Run(const LiveTlsContext* tls) {
  socket_->Allow(std::min(kHeadTime, config_.limits.stall_timeout));
  bool is_open = true;
  if (config_.https.proxy_protocol && config_.https.IsProxy(peer_))
    is_open = co_await ReadProxyHeader();
  if (is_open && tls != nullptr) is_open = co_await ShakeHands(*tls);
  while (is_open) {
    is_open = co_await ServeRequest();
    socket_->Allow(kIdleTime);
  }
  if (refusal_) co_await SendRefusal(*std::move(refusal_));
}

void HttpConnection::BeginClosing(Time deadline) {
  is_closing_ = true;
  socket_->CloseAt(is_idle_ ? Time() : deadline);
}

// Nothing past the header may be taken off the socket, since TLS reads from there.
Async<bool> HttpConnection::ReadProxyHeader() {
  Buffer bytes(ProxyHeader::kMaxBytes);
  for (size_t taken = 0;;) {
    const MutableBytes room = bytes.bytes().subspan(taken);
    const Io io = socket_->tls().Peek(room);
    if (io.outcome != Io::Outcome::kDone) {
      if (co_await socket_->Await(io)) continue;
      co_return false;
    }
    const auto header = ProxyHeader::Parse(AsText(bytes.bytes().first(taken + io.bytes)));
    if (!header.ok()) co_return Refuse(400, header.status().message());
    taken += socket_->tls().Read(room.first(*header ? (*header)->size - taken : io.bytes)).bytes;
    if (!*header) continue;
    if (!(*header)->source.empty()) source_ = peer_ = (*header)->source;
    co_return true;
  }
}

Async<bool> HttpConnection::ShakeHands(const LiveTlsContext& tls) {
  constexpr std::byte kHandshakeRecord{22};
  std::byte first{};
  for (Io io; (io = socket_->tls().Peek(MutableBytesOf(first))).outcome != Io::Outcome::kDone;) {
    if (!co_await socket_->Await(io)) co_return false;
  }
  if (first != kHandshakeRecord) {
    co_return Refuse(
        426,
        "this port wants TLS; dial https://, or set https.tls = false behind a proxy that ends it");
  }
  socket_->tls().StartTls(tls.NewSession());
  for (Io io; (io = socket_->tls().ShakeHands()).outcome != Io::Outcome::kDone;) {
    if (!co_await socket_->Await(io)) co_return false;
  }
  chain_ = socket_->tls().PeerChain();
  co_return true;
}

Async<bool> HttpConnection::ServeRequest() {
  if (!co_await AwaitRequest()) co_return false;
  auto parser = std::make_unique<Parser>();
  if (!co_await ReadHead(*parser)) co_return false;
  const bool keeps_alive = parser->keep_alive() && parser->get().version() == 11;
  const bool wants_body = parser->get().method() != http::verb::head;
  std::shared_ptr<HttpExchange> exchange = handler_.Begin(HeadOf(*parser));
  Buffer body;
  if (!co_await ReadBody(*parser, *exchange, body)) co_return false;
  parser.reset();
  input_.shrink_to_fit();

  HttpResponse response;
  exchange->Answer(std::move(body), abandoned_.get_token(), [this, &response](HttpResponse answer) {
    socket_->Signal(
        [&response, answer = std::move(answer)]() mutable { response = std::move(answer); });
  });
  // Only reading shows a hang-up. A peer that sends its next request early is taken to stay.
  const std::function<Io()> watch = [this] {
    return input_.size() > 0 ? Io{Io::Outcome::kDone} : Receive(1);
  };
  co_await socket_->AwaitSignal(abandoned_, watch);
  exchange.reset();

  response.closes = response.closes || !keeps_alive || is_closing_ || abandoned_.stop_requested();
  const bool is_sent = co_await Respond(response, wants_body);
  if (is_sent && response.closes) socket_->tls().EndWriting();
  co_return is_sent && !response.closes;
}

// An idle connection holds no buffer.
Async<bool> HttpConnection::AwaitRequest() {
  is_idle_ = true;
  while (input_.size() == 0 && !is_closing_) {
    const Io io = Receive(kMaxHeadBytes);
    if (io.outcome == Io::Outcome::kDone) break;
    input_.shrink_to_fit();
    if (!co_await socket_->Await(io)) co_return false;
  }
  is_idle_ = false;
  co_return !is_closing_;
}

Async<bool> HttpConnection::ReadHead(Parser& parser) {
  socket_->Allow(std::min(kHeadTime, config_.limits.stall_timeout));
  parser.header_limit(kMaxHeadBytes);
  parser.body_limit(UINT64_MAX);  // The exchange has the limit.
  source_ = peer_;
  for (size_t taken = 0;;) {
    boost::system::error_code error;
    const size_t used = parser.put(input_.data(), error);
    input_.consume(used);
    taken += used;
    if (error == http::error::header_limit || taken > kMaxHeadBytes ||
        std::distance(parser.get().begin(), parser.get().end()) > kMaxHeaders) {
      co_return Refuse(431, fmt::format("a request may have {} headers, of {} bytes in all",
                                        kMaxHeaders, kMaxHeadBytes));
    }
    if (parser.is_header_done() && !error) co_return true;
    if (error && error != http::error::need_more)
      co_return Refuse(400, "the request is not HTTP/1.1: " + error.message());
    if (!co_await ReadMore(kMaxHeadBytes)) co_return RefuseIfLate();
  }
}

RequestHead HttpConnection::HeadOf(const Parser& parser) {
  HttpHeaders headers;
  for (const auto& field : parser.get())
    headers.emplace_back(TextOf(field.name_string()), TextOf(field.value()));
  const std::string forwarded_for = HeaderOf(headers, "x-forwarded-for");
  source_ =
      ForwardedSource(peer_, forwarded_for, std::bind_front(&HttpsConfig::IsProxy, &config_.https));
  return {.method = TextOf(parser.get().method_string()),
          .path = std::string(Split(TextOf(parser.get().target()), '?').front()),
          .headers = std::move(headers),
          .link = link_,
          .source = source_,
          .chain = forwarded_for.empty() ? chain_ : "",  // A proxy's own must not name its clients.
          .is_resumed = socket_->tls().is_resumed()};
}

Async<bool> HttpConnection::ReadBody(Parser& parser, HttpExchange& exchange, Buffer& body) {
  const auto& head = parser.get();
  // A proxy might find the end of such a body elsewhere, and so take its rest for another request.
  const size_t codings = head.count(http::field::transfer_encoding);
  if (codings > 1 ||
      (codings == 1 && !(parser.chunked() &&
                         boost::beast::iequals(head[http::field::transfer_encoding], "chunked"))))
    co_return Refuse(400, "the request has an unknown Transfer-Encoding");
  if (parser.is_done()) co_return true;
  const size_t limit = exchange.body_limit();
  const uint64_t bytes = parser.content_length().value_or(limit);
  const std::string too_large = fmt::format("this request's body may have {} bytes", limit);
  if (bytes > limit) co_return Refuse(413, fmt::format("{}, and has {}", too_large, bytes));
  if (bytes > kSmallBodyBytes) {
    if (!co_await AwaitRoom(exchange, bytes)) co_return false;
  }
  socket_->AllowWhileMoving(config_.limits.stall_timeout);
  if (boost::beast::iequals(head[http::field::expect], "100-continue")) {
    if (!co_await Write(AsBytes("HTTP/1.1 100 Continue\r\n\r\n"))) co_return false;
  }

  http::buffer_body::value_type& room = parser.get().body();
  room.data = body.Reset(bytes).data();
  room.size = bytes;
  // The sizes of chunks, and trailers, may not add up to much.
  for (uint64_t taken = 0; !parser.is_done();) {
    boost::system::error_code error = http::error::need_more;
    const size_t used = input_.size() > 0 ? parser.put(input_.data(), error) : 0;
    input_.consume(used);
    taken += used;
    const bool wants_more = error == http::error::need_more;
    if (error == http::error::need_buffer || taken > 2 * bytes + kMaxHeadBytes ||
        (wants_more && input_.size() > kMaxHeadBytes))
      co_return Refuse(413, too_large);
    if (error && !wants_more)
      co_return Refuse(400, "the request's body is malformed: " + error.message());
    if (!wants_more) continue;
    if (!co_await ReadMore(std::clamp<size_t>(room.size, 1024, kReadBytes)))
      co_return RefuseIfLate();
  }
  body.Reset(bytes - room.size);
  co_return true;
}

Async<bool> HttpConnection::AwaitRoom(HttpExchange& exchange, uint64_t bytes) {
  exchange.AwaitRoom(bytes, abandoned_.get_token(), [this](std::optional<HttpResponse> refusal) {
    socket_->Signal(
        [this, refusal = std::move(refusal)]() mutable { refusal_ = std::move(refusal); });
  });
  const std::function<Io()> watch = [] { return Io{Io::Outcome::kDone}; };
  co_await socket_->AwaitSignal(abandoned_, watch);
  co_return !refusal_;
}

Io HttpConnection::Receive(size_t most) {
  const auto room = input_.prepare(most);
  const Io io = socket_->tls().Read({static_cast<std::byte*>(room.data()), room.size()});
  input_.commit(io.bytes);
  return io;
}

Async<bool> HttpConnection::ReadMore(size_t most) {
  for (Io io; (io = Receive(most)).outcome != Io::Outcome::kDone;) {
    if (!co_await socket_->Await(io)) co_return false;
  }
  co_return true;
}

Async<bool> HttpConnection::Write(ByteView bytes) {
  while (!bytes.empty()) {
    const Io io = socket_->tls().Write(bytes);
    bytes = bytes.subspan(io.bytes);
    if (io.outcome == Io::Outcome::kDone) continue;
    if (!co_await socket_->Await(io)) co_return false;
  }
  co_return true;
}

// Large parts go from the shared bytes to the socket. Small ones are gathered, so that each does
// not take a packet.
Async<bool> HttpConnection::Respond(const HttpResponse& response, bool has_body) {
  socket_->AllowWhileMoving(config_.limits.stall_timeout);
  std::string gathered = FormatHead(response);
  for (size_t i = 0; has_body && i < response.body.size(); ++i) {
    ByteView rest = response.body[i].bytes;
    const size_t fits =
        std::min(rest.size(), kTlsRecordBytes - std::min(kTlsRecordBytes, gathered.size()));
    gathered += AsText(rest.first(fits));
    rest = rest.subspan(fits);
    if (rest.empty()) continue;
    if (!co_await Write(AsBytes(gathered))) co_return false;
    gathered = AsText(rest.last(rest.size() % kTlsRecordBytes));
    if (!co_await Write(rest.first(rest.size() - gathered.size()))) co_return false;
  }
  co_return co_await Write(AsBytes(gathered));
}

// Closing a socket with bytes unread resets it, and the peer may then never see the response. So
// what it still sends is read, for a moment.
Async<void> HttpConnection::SendRefusal(HttpResponse refusal) {
  refusal.closes = true;
  if (!co_await Respond(refusal, /*has_body=*/true)) co_return;
  socket_->tls().EndWriting();
  socket_->Allow(kLingerTime);
  for (Io io{Io::Outcome::kAwaitReadable}; io.outcome != Io::Outcome::kClosed;
       io = Receive(kReadBytes)) {
    input_.clear();
    input_.shrink_to_fit();
    const Io readable{Io::Outcome::kAwaitReadable};
    if (!co_await socket_->Await(readable)) co_return;
  }
}

bool HttpConnection::Refuse(int status, const std::string& why) {
  refusal_ = handler_.Refuse(source_, status, why);
  return false;
}

bool HttpConnection::RefuseIfLate() {
  return socket_->is_late() && !is_closing_ && Refuse(408, "the request has stalled");
}

}  // namespace fedpress
