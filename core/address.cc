#include "core/address.h"

#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <memory>
#include <system_error>

#include <arpa/inet.h>

#include "core/errors.h"
#include "core/text.h"

namespace fedpress {
namespace {

// 0, or the errno.
int TryToBind(const addrinfo& target) {
  const int socket = ::socket(target.ai_family, target.ai_socktype | SOCK_CLOEXEC, 0);
  if (socket < 0) return errno;
  const int on = 1;
  ::setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  const int error = ::bind(socket, target.ai_addr, target.ai_addrlen) == 0 ? 0 : errno;
  ::close(socket);
  return error;
}

}  // namespace

bool IsIpAddress(const std::string& host) {
  in6_addr parsed{};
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

  Address address{std::string(host)};
  const std::string_view port = text.substr(colon + 1);
  const auto [end, error] = std::from_chars(port.data(), port.data() + port.size(), address.port);
  if (colon == std::string_view::npos || error != std::errc() || end != port.data() + port.size() ||
      !CheckHost(address.host).ok() || (!bracketed && host.find(':') != std::string_view::npos)) {
    return InvalidArgument(
        R"(expected host and port, as in "127.0.0.1:7878" or "[::]:7878", got {})", Quoted(text));
  }
  return address;
}

std::string Address::ToString() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port)
                                             : fmt::format("[{}]:{}", host, port);
}

Status CheckCanListen(const Address& address) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  const int lookup =
      ::getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &found);
  if (lookup != 0) {
    return InvalidArgument("cannot listen on {}: {}", address.ToString(), ::gai_strerror(lookup));
  }
  const std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)> owner(found, ::freeaddrinfo);

  // One usable address is enough, since a machine may lack IPv6; but none may be taken.
  int error = EADDRNOTAVAIL;
  for (const addrinfo* target = found; target != nullptr; target = target->ai_next) {
    const int outcome = TryToBind(*target);
    if (error != EADDRINUSE && (error != 0 || outcome == EADDRINUSE)) error = outcome;
  }
  if (error == 0) return {};
  return FailedPrecondition("cannot listen on {}: {}", address.ToString(),
                            std::generic_category().message(error));
}

}  // namespace fedpress
