#include "server/admission/listener.h"

#include <netdb.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <system_error>
#include <utility>

#include <linux/tcp.h>
#include <netinet/in.h>

#include "core/errors.h"

namespace fedpress {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMaxSurplus = 64;
constexpr auto kSurplusLifetime = 2s;
constexpr int kPollMs = 50;

void SetOption(int socket, int level, int name, int value) {
  ::setsockopt(socket, level, name, &value, sizeof(value));
}

// As gRPC names a peer: without a zone, and an IPv4 address as such.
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

// The kernel finds dead peers. A ping would wait behind frames on a slow link, and time out.
void Prepare(int connection) {
  SetOption(connection, IPPROTO_TCP, TCP_NODELAY, 1);
  SetOption(connection, SOL_SOCKET, SO_KEEPALIVE, 1);
  SetOption(connection, IPPROTO_TCP, TCP_KEEPIDLE, 60);
  SetOption(connection, IPPROTO_TCP, TCP_KEEPINTVL, 10);
  SetOption(connection, IPPROTO_TCP, TCP_KEEPCNT, 3);
}

ino_t InodeOf(int descriptor) {
  struct stat facts{};
  return ::fstat(descriptor, &facts) == 0 && S_ISSOCK(facts.st_mode) ? facts.st_ino : 0;
}

// Each of a round's clients may need a second descriptor, for its update.
size_t WithinFileLimit(size_t connections, size_t uploaders) {
  constexpr rlim_t kOtherFiles = 128;
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  const size_t files = std::max(limit.rlim_cur, 2 * kOtherFiles) - kOtherFiles;
  return std::min(connections, files - std::min(files / 2, uploaders));
}

}  // namespace

Result<std::unique_ptr<Listener>> Listener::Bind(const Address& address, size_t max_connections,
                                                 size_t uploaders) {
  ASSIGN_OR_RETURN(std::vector<sockaddr_storage> targets, Resolve(address));
  std::unique_ptr<Listener> listener(new Listener(WithinFileLimit(max_connections, uploaders)));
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
    listener->sockets_.push_back(socket);
    port = listener->addresses_.emplace_back(AddressOf(target)).port;
  }
  if (error == EAFNOSUPPORT && address.IsWildcard())
    return Bind({"0.0.0.0", port}, max_connections, uploaders);
  if (error != EADDRINUSE && !listener->sockets_.empty()) return listener;
  return FailedPrecondition("cannot listen on {}: {}", address.ToString(),
                            std::generic_category().message(error));
}

Listener::~Listener() { Stop(); }

void Listener::Start(Acceptor acceptor) {
  thread_ = std::jthread(
      [this, acceptor = std::move(acceptor)](const std::stop_token& stop) { Run(acceptor, stop); });
}

void Listener::Stop() {
  thread_ = {};
  for (const int socket : std::exchange(sockets_, {})) ::close(socket);
}

void Listener::Run(const Acceptor& acceptor, const std::stop_token& stop) {
  std::vector<pollfd> waits;
  waits.reserve(sockets_.size());
  for (const int socket : sockets_) waits.push_back({socket, POLLIN});
  while (!stop.stop_requested()) {
    ::poll(waits.data(), waits.size(), kPollMs);
    for (const int socket : sockets_) {
      sockaddr_storage peer{};
      socklen_t size = sizeof(peer);
      const int connection = ::accept4(socket, reinterpret_cast<sockaddr*>(&peer), &size,
                                       SOCK_NONBLOCK | SOCK_CLOEXEC);
      if (connection < 0) {
        if (errno != EAGAIN) std::this_thread::sleep_for(10ms);  // Out of descriptors or memory.
      } else if (Register(connection, AddressOf(peer))) {
        Prepare(connection);
        acceptor(socket, connection);
      } else {
        ::close(connection);
      }
    }
    const std::lock_guard lock(mutex_);
    Sweep(surplus_ > 0 ? 1s : 5s);
  }
}

bool Listener::Register(int descriptor, const Address& peer) {
  const std::lock_guard lock(mutex_);
  const auto is_full = [this] { return connections_.size() - surplus_ >= max_connections_; };
  if (is_full()) Sweep(connections_.size() * 10us);  // About a tenth of this thread's time at most.
  if (const auto old = connections_.extract(peer.ToString()); old && old.mapped().surplus_since)
    --surplus_;
  Connection connection{descriptor, InodeOf(descriptor)};
  if (is_full()) {
    if (surplus_ == kMaxSurplus) return false;
    ++surplus_;
    connection.surplus_since = Clock::now();
  }
  connections_.emplace(peer.ToString(), connection);
  return true;
}

void Listener::Sweep(Clock::duration unless_within) {
  const Clock::time_point now = Clock::now();
  if (now - swept_ < unless_within) return;
  swept_ = now;
  std::erase_if(connections_, [](const auto& entry) { return !entry.second.IsOpen(); });
  surplus_ = 0;
  for (const auto& [peer, connection] : connections_) {
    if (!connection.surplus_since) continue;
    ++surplus_;
    if (now - *connection.surplus_since > kSurplusLifetime)
      ::shutdown(connection.descriptor, SHUT_RDWR);
  }
}

bool Listener::Connection::IsOpen() const { return InodeOf(descriptor) == inode; }

const Listener::Connection* Listener::Find(const Address& peer) const {
  const auto found = connections_.find(peer.ToString());
  return found != connections_.end() && found->second.IsOpen() ? &found->second : nullptr;
}

bool Listener::IsSurplus(const Address& peer) {
  const std::lock_guard lock(mutex_);
  const Connection* connection = surplus_ > 0 ? Find(peer) : nullptr;
  return connection != nullptr && connection->surplus_since;
}

std::optional<uint64_t> Listener::BytesMoved(const Address& peer) {
  const std::lock_guard lock(mutex_);
  const Connection* connection = Find(peer);
  tcp_info info{};
  socklen_t size = sizeof(info);
  if (connection == nullptr ||
      ::getsockopt(connection->descriptor, IPPROTO_TCP, TCP_INFO, &info, &size) != 0)
    return std::nullopt;
  return info.tcpi_bytes_acked + info.tcpi_bytes_received;
}

void Listener::Cut(const Address& peer) {
  const std::lock_guard lock(mutex_);
  if (const Connection* connection = Find(peer)) ::shutdown(connection->descriptor, SHUT_RDWR);
}

}  // namespace fedpress
