#include "server/transport/https/forwarding.h"

#include <array>
#include <ranges>
#include <vector>

#include <arpa/inet.h>

#include "core/address.h"
#include "core/errors.h"
#include "core/text.h"

namespace fedpress {
namespace {

using Reading = Result<std::optional<ProxyHeader>>;

constexpr std::string_view kTextSignature = "PROXY ";
constexpr std::string_view kBinarySignature("\r\n\r\n\0\r\nQUIT\n", 12);

Status Malformed() { return InvalidArgument("the PROXY header is malformed"); }

// "PROXY TCP4 source destination source-port destination-port\r\n"
Reading ParseText(std::string_view bytes) {
  constexpr size_t kLongestLine = 107;
  const size_t end = bytes.substr(0, kLongestLine).find("\r\n");
  if (end == std::string_view::npos)
    return bytes.size() < kLongestLine ? Reading(std::nullopt) : Malformed();
  const std::vector<std::string_view> words = Split(bytes.substr(0, end), ' ');
  ProxyHeader header{end + 2};
  if (words[1] == "UNKNOWN") return header;
  if (words.size() != 6 || (words[1] != "TCP4" && words[1] != "TCP6")) return Malformed();
  header.source = words[2];
  return IsIpAddress(header.source) ? Reading(header) : Malformed();
}

// The signature, version and command, family, and the size of the rest, which starts with the
// source.
Reading ParseBinary(std::string_view bytes) {
  constexpr size_t kFixedBytes = 16;
  constexpr uint8_t kLocal = 0x20;
  constexpr uint8_t kProxied = 0x21;
  constexpr uint8_t kTcp4 = 0x11;
  constexpr uint8_t kTcp6 = 0x21;
  if (bytes.size() < kFixedBytes) return std::nullopt;
  const auto byte = [&](size_t at) { return static_cast<uint8_t>(bytes[at]); };
  const uint8_t command = byte(12);
  const uint8_t family = byte(13);
  ProxyHeader header{kFixedBytes + (size_t{byte(14)} << 8 | byte(15))};
  if ((command != kLocal && command != kProxied) || header.size > ProxyHeader::kMaxBytes)
    return Malformed();
  if (bytes.size() < header.size) return std::nullopt;
  if (command == kLocal || (family != kTcp4 && family != kTcp6)) return header;
  if (header.size < kFixedBytes + (family == kTcp4 ? 12 : 36)) return Malformed();
  std::array<char, INET6_ADDRSTRLEN> text{};
  header.source = ::inet_ntop(family == kTcp4 ? AF_INET : AF_INET6, &bytes[kFixedBytes],
                              text.data(), text.size());
  return header;
}

}  // namespace

Reading ProxyHeader::Parse(std::string_view bytes) {
  if (bytes.starts_with(kTextSignature)) return ParseText(bytes);
  if (bytes.starts_with(kBinarySignature)) return ParseBinary(bytes);
  if (kTextSignature.starts_with(bytes) || kBinarySignature.starts_with(bytes)) return std::nullopt;
  return InvalidArgument("expected a PROXY header, since https.proxy_protocol is on");
}

std::string ForwardedSource(std::string peer, std::string_view forwarded_for,
                            const std::function<bool(const std::string&)>& is_proxy) {
  const std::vector<std::string_view> hops = Split(forwarded_for, ',');
  for (const std::string_view hop : std::views::reverse(hops)) {
    if (!is_proxy(peer)) break;
    const Result<Address> with_port = Address::Parse(hop);  // Some load balancers add one.
    std::string host = with_port.ok() ? with_port->host : std::string(Trimmed(hop));
    if (!IsIpAddress(host)) break;
    peer = std::move(host);
  }
  return peer;
}

}  // namespace fedpress
