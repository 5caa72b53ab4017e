#include "core/network.h"

#include <optional>

#include <arpa/inet.h>

#include "core/address.h"
#include "core/errors.h"
#include "core/text.h"

namespace fedpress {
namespace {

constexpr unsigned kBits = 128;
constexpr unsigned kBitsOfIpv4 = 32;

bool IsIpv4(const std::string& host) { return host.find(':') == std::string::npos; }

std::optional<std::array<uint8_t, 16>> BytesOfHost(const std::string& host) {
  std::array<uint8_t, 16> bytes{};
  const std::string text = IsIpv4(host) ? "::ffff:" + host : host;
  const bool is_address = IsIpAddress(host) && ::inet_pton(AF_INET6, text.c_str(), &bytes) == 1;
  return is_address ? std::optional(bytes) : std::nullopt;
}

}  // namespace

Result<Network> Network::Parse(std::string_view text) {
  const std::vector<std::string_view> parts = Split(Trimmed(text), '/');
  const std::string host(parts.front());
  const unsigned width = IsIpv4(host) ? kBitsOfIpv4 : kBits;
  const auto address = BytesOfHost(host);
  const std::optional<unsigned> bits = parts.size() == 1 ? width : ParseWhole<unsigned>(parts[1]);
  if (!address || !bits || *bits > width || parts.size() > 2) {
    return InvalidArgument(R"(expected an IP address, or a range as in "10.0.0.0/8", got {})",
                           Quoted(text));
  }
  Network network;
  network.address_ = *address;
  network.bits_ = *bits + kBits - width;
  return network;
}

bool Network::Contains(const std::string& host) const {
  const auto other = BytesOfHost(host);
  if (!other) return false;
  for (unsigned bit = 0; bit < bits_; ++bit) {
    if (((address_.at(bit / 8) ^ other->at(bit / 8)) & (0x80 >> bit % 8)) != 0) return false;
  }
  return true;
}

}  // namespace fedpress
