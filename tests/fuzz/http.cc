// What the HTTPS door and the HTTP transport parse themselves. Boost.Beast and libcurl do the rest.

#include "core/http.h"

#include "core/crypto.h"
#include "core/network.h"
#include "proto/connect.h"
#include "server/auth/vouchers.h"
#include "server/transport/https/byte_range.h"
#include "server/transport/https/forwarding.h"
#include "tests/fuzz/fuzz.h"

namespace fedpress {
namespace {

// However a header arrives in parts, it waits for all of it, and then reads the same.
void CheckProxyHeader(std::string_view text) {
  const auto whole = ProxyHeader::Parse(text);
  if (!whole.ok()) return;
  if (!*whole) return Require(text.size() < ProxyHeader::kMaxBytes);
  const ProxyHeader& header = **whole;
  Require(header.size <= text.size() && (header.source.empty() || IsIpAddress(header.source)));
  Require(ProxyHeader::Parse(text.substr(0, header.size))->value().source == header.source);
  for (const size_t size : {header.size / 2, header.size - 1})
    Require(!*ProxyHeader::Parse(text.substr(0, size)));
}

}  // namespace

void Fuzz(ByteView input) {
  static const Network proxies = *Network::Parse("10.0.0.0/8");
  static const Vouchers vouchers("key");
  const std::string text(AsText(input));
  CheckProxyHeader(AsText(input));
  const auto is_proxy = [](const std::string& host) { return proxies.Contains(host); };
  Require(IsIpAddress(ForwardedSource("10.0.0.1", text, is_proxy)));
  Require(ForwardedSource("192.0.2.1", text, is_proxy) == "192.0.2.1");

  for (const uint64_t size : {0, 1, 1000}) {
    if (const auto range = ByteRange::Parse(text, size))
      Require(range->begin <= range->end && range->end <= size);
  }
  if (const Result<Url> url = Url::Parse(text); url.ok())
    Require(Url::Parse(url->ToString())->ToString() == url->ToString());
  if (const Result<Network> network = Network::Parse(text); network.ok())
    Require(network->Contains(std::string(Split(Trimmed(text), '/').front())));
  Require(RetryAfter({{"Retry-After", text}}, 0).count() >= 0);
  std::ignore = MediaTypeOf({{"Content-Type", text}});
  std::ignore = PercentDecoded(text);
  Require(PercentDecoded(PercentEncoded(text)) == text && FromHex(Hex(text)) == text);
  if (const auto bytes = FromHex(text)) Require(Hex(*bytes) == Lowercase(text));
  if (const auto voucher = vouchers.Redeem("piece", text, 0)) Require(voucher->subject == "a");

  std::ignore = ConnectError::Parse("unavailable", text);
  const ConnectError error = ConnectError::Of({StatusCode::kDataLoss, text.substr(0, 1000)});
  Require(ConnectError::Parse(error.code, error.body).value().code() == StatusCode::kDataLoss);
}

std::vector<std::string> Seeds() {
  using namespace std::string_literals;
  return {"PROXY TCP4 192.0.2.1 192.0.2.2 5000 443\r\nGET",
          "PROXY UNKNOWN\r\n",
          "\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\xc0\0\2\1\xc0\0\2\2\x13\x88\1\xbb"s,
          "192.0.2.1:80, [fd00::1]:80, 10.0.0.2",
          "bytes=5-10",
          "bytes=-5",
          "https://[::1]:8443/fl",
          "fd00::/8",
          "Sun, 06 Nov 1994 08:49:37 GMT",
          "application/json; charset=utf-8",
          "a%20b",
          Vouchers("key").Issue("piece", {"a", 100}),
          R"({"code":"unavailable","message":"x"})"};
}

}  // namespace fedpress
