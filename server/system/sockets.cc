#include "server/system/sockets.h"

#include <netdb.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <system_error>
#include <thread>
#include <utility>

#include <linux/tcp.h>
#include <netinet/in.h>

#include "core/errors.h"

namespace fedpress {
namespace {

Result<std::vector<sockaddr_storage>> Resolve(const Address& address) {
  std::vector<std::string> hosts = {address.host};
  if (address.host == "localhost") hosts = {"127.0.0.1", "::1"};
  std::vector<sockaddr_storage> targets;
  for (const std::string& host : hosts) {
    const addrinfo hints{.ai_socktype = SOCK_STREAM};
    addrinfo* found = nullptr;
    if (const int error = ::getaddrinfo(host.c_str(), nullptr, &hints, &found); error != 0) {
      return InvalidArgument("cannot listen on {}: {}", address.ToString(), ::gai_strerror(error));
    }
    for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
      sockaddr_storage target{};
      std::memcpy(&target, entry->ai_addr, entry->ai_addrlen);
      const auto is_same = [&](const sockaddr_storage& other) {
        return AddressOf(other).host == AddressOf(target).host;
      };
      if (std::ranges::none_of(targets, is_same)) targets.push_back(target);
    }
    ::freeaddrinfo(found);
  }
  return targets;
}

// The socket, or minus the error number. `target` gets the port that was taken.
int Listen(sockaddr_storage& target, uint16_t port) {
  const int socket = ::socket(target.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (socket < 0) return -errno;
  SetOption(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  if (target.ss_family == AF_INET6) SetOption(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  reinterpret_cast<sockaddr_in*>(&target)->sin_port = htons(port);
  auto* address = reinterpret_cast<sockaddr*>(&target);
  socklen_t size = sizeof(target);
  if (::bind(socket, address, size) == 0 && ::listen(socket, SOMAXCONN) == 0 &&
      ::getsockname(socket, address, &size) == 0) {
    return socket;
  }
  const int error = errno;
  ::close(socket);
  return -error;
}

}  // namespace

void SetOption(int socket, int level, int name, int value) {
  ::setsockopt(socket, level, name, &value, sizeof(value));
}

Address AddressOf(const sockaddr_storage& storage) {
  constexpr std::string_view kMappedPrefix = "::ffff:";
  std::array<char, NI_MAXHOST> text{};
  ::getnameinfo(reinterpret_cast<const sockaddr*>(&storage), sizeof(storage), text.data(),
                text.size(), nullptr, 0, NI_NUMERICHOST);
  std::string_view host = text.data();
  if (host.starts_with(kMappedPrefix) && host.find('.') != std::string_view::npos)
    host.remove_prefix(kMappedPrefix.size());
  // The port lies at the same offset in both families.
  return {std::string(host.substr(0, host.find('%'))),
          ntohs(reinterpret_cast<const sockaddr_in*>(&storage)->sin_port)};
}

int AcceptConnection(int socket, sockaddr_storage& peer) {
  socklen_t size = sizeof(peer);
  const int connection =
      ::accept4(socket, reinterpret_cast<sockaddr*>(&peer), &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
  if (connection < 0 && errno != EAGAIN) std::this_thread::sleep_for(std::chrono::milliseconds(10));
  return connection;
}

std::optional<uint64_t> BytesMovedOn(int connection) {
  tcp_info info{};
  socklen_t size = sizeof(info);
  if (::getsockopt(connection, IPPROTO_TCP, TCP_INFO, &info, &size) != 0) return std::nullopt;
  return info.tcpi_bytes_acked + info.tcpi_bytes_received;
}

Result<ListeningSockets> ListeningSockets::Bind(const Address& address) {
  ASSIGN_OR_RETURN(std::vector<sockaddr_storage> targets, Resolve(address));
  ListeningSockets sockets;
  uint16_t port = address.port;
  int error = 0;
  // One address is enough, since a machine may lack IPv6; but none may be another program's.
  for (sockaddr_storage& target : targets) {
    const int socket = Listen(target, port);
    if (socket < 0) {
      error = -socket;
      if (error == EADDRINUSE) break;
      continue;
    }
    sockets.descriptors_.push_back(socket);
    port = sockets.addresses_.emplace_back(AddressOf(target)).port;
  }
  if (error == EAFNOSUPPORT && address.host == "::") return Bind({"0.0.0.0", port});
  if (error != EADDRINUSE && !sockets.descriptors_.empty()) return sockets;
  return FailedPrecondition("cannot listen on {}: {}", address.ToString(),
                            std::generic_category().message(error));
}

void ListeningSockets::Close() {
  for (const int socket : std::exchange(descriptors_, {})) ::close(socket);
}

}  // namespace fedpress
