#include "core/address.h"

#ifdef _WIN32
#include <ws2tcpip.h>
#else
#include <sys/socket.h>

#include <arpa/inet.h>
#include <netinet/in.h>
#endif

#include "core/errors.h"
#include "core/text.h"

namespace fedpress {

bool IsIpAddress(const std::string& host) {
  in6_addr parsed{};
  if (host.find('\0') != std::string::npos) return false;
  return ::inet_pton(AF_INET, host.c_str(), &parsed) == 1 ||
         ::inet_pton(AF_INET6, host.c_str(), &parsed) == 1;
}

Status CheckHost(const std::string& host) {
  constexpr std::string_view kNameCharacters = "abcdefghijklmnopqrstuvwxyz0123456789-._";
  const bool is_name = !host.empty() && host.size() <= 253 &&
                       Lowercase(host).find_first_not_of(kNameCharacters) == std::string::npos;
  if (is_name || IsIpAddress(host)) return {};
  return InvalidArgument("expected a host name in ASCII or an IP address, got {}", Quoted(host));
}

Result<Address> Address::Parse(std::string_view text) {
  text = Trimmed(text);
  const size_t colon = text.rfind(':');
  std::string_view host = text.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);

  const auto port = ParseWhole<uint16_t>(text.substr(colon + 1));
  Address address{std::string(host), port.value_or(0)};
  if (colon == std::string_view::npos || !port || !CheckHost(address.host).ok() ||
      (!bracketed && host.find(':') != std::string_view::npos)) {
    return InvalidArgument(
        R"(expected host and port, as in "127.0.0.1:7878" or "[::]:7878", got {})", Quoted(text));
  }
  return address;
}

Result<std::vector<Address>> Address::ParseList(std::string_view text) {
  std::vector<Address> list;
  for (const std::string_view item : Split(text, ',')) {
    ASSIGN_OR_RETURN(list.emplace_back(), Parse(item));
  }
  return list;
}

std::string Address::ToString() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port)
                                             : fmt::format("[{}]:{}", host, port);
}

}  // namespace fedpress
