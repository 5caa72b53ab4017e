#include "server/transport/listener.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include <linux/tcp.h>
#include <netinet/in.h>

#include "core/errors.h"
#include "server/system/file_budget.h"

namespace fedpress {
namespace {

using namespace std::chrono_literals;

constexpr auto kExcessLifetime = 2s;
constexpr int kPollMs = 50;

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

}  // namespace

Listener::Listener(ListeningSockets sockets, size_t max_connections)
    : max_connections_(max_connections),
      max_excess_(SpareConnections()),
      sockets_(std::move(sockets)) {}

// Each of a round's clients may need a second descriptor, for its update.
Result<std::unique_ptr<Listener>> Listener::Bind(const Address& address, size_t max_connections,
                                                 size_t uploaders) {
  ASSIGN_OR_RETURN(ListeningSockets sockets, ListeningSockets::Bind(address));
  const size_t files = FilesForClients();
  return std::unique_ptr<Listener>(new Listener(
      std::move(sockets), std::min(max_connections, files - std::min(files / 2, uploaders))));
}

void Listener::Start(Acceptor acceptor) {
  thread_ = std::jthread(
      [this, acceptor = std::move(acceptor)](const std::stop_token& stop) { Run(acceptor, stop); });
}

void Listener::Stop() {
  thread_ = {};
  sockets_.Close();
}

void Listener::Run(const Acceptor& acceptor, const std::stop_token& stop) {
  std::vector<pollfd> waits;
  waits.reserve(sockets_.descriptors().size());
  for (const int socket : sockets_.descriptors()) waits.push_back({socket, POLLIN});
  while (!stop.stop_requested()) {
    ::poll(waits.data(), waits.size(), kPollMs);
    for (const int socket : sockets_.descriptors()) {
      sockaddr_storage peer{};
      const int connection = AcceptConnection(socket, peer);
      if (connection < 0) continue;
      if (Register(connection, AddressOf(peer))) {
        Prepare(connection);
        acceptor(socket, connection);
      } else {
        ::close(connection);
      }
    }
    const MutexLock lock(mutex_);
    Sweep(excess_ > 0 ? 1s : 5s);
  }
}

bool Listener::Register(int descriptor, const Address& peer) {
  const MutexLock lock(mutex_);
  const auto is_full = [this]() FEDPRESS_REQUIRES(mutex_) {
    return connections_.size() - excess_ >= max_connections_;
  };
  if (is_full()) Sweep(connections_.size() * 10us);  // About a tenth of this thread's time at most.
  if (const auto old = connections_.extract(peer.ToString()); old && old.mapped().excess_since)
    --excess_;
  Connection connection{descriptor, InodeOf(descriptor)};
  if (is_full()) {
    if (excess_ == max_excess_) return false;
    ++excess_;
    connection.excess_since = std::chrono::steady_clock::now();
  }
  connections_.emplace(peer.ToString(), connection);
  return true;
}

// Forgets closed connections, and cuts those over the limit whose time is up.
void Listener::Sweep(Time::duration unless_within) {
  const Time now = std::chrono::steady_clock::now();
  if (now - swept_ < unless_within) return;
  swept_ = now;
  std::erase_if(connections_, [](const auto& entry) { return !entry.second.IsOpen(); });
  excess_ = 0;
  for (const auto& [peer, connection] : connections_) {
    if (!connection.excess_since) continue;
    ++excess_;
    if (now - *connection.excess_since > kExcessLifetime)
      ::shutdown(connection.descriptor, SHUT_RDWR);
  }
}

bool Listener::Connection::IsOpen() const { return InodeOf(descriptor) == inode; }

const Listener::Connection* Listener::Find(const Address& peer) const {
  const auto found = connections_.find(peer.ToString());
  return found != connections_.end() && found->second.IsOpen() ? &found->second : nullptr;
}

bool Listener::IsOverLimit(const Address& peer) {
  const MutexLock lock(mutex_);
  const Connection* connection = excess_ > 0 ? Find(peer) : nullptr;
  return connection != nullptr && connection->excess_since;
}

std::optional<uint64_t> Listener::BytesMoved(const Address& peer) {
  const MutexLock lock(mutex_);
  const Connection* connection = Find(peer);
  tcp_info info{};
  socklen_t size = sizeof(info);
  if (connection == nullptr ||
      ::getsockopt(connection->descriptor, IPPROTO_TCP, TCP_INFO, &info, &size) != 0)
    return std::nullopt;
  return info.tcpi_bytes_acked + info.tcpi_bytes_received;
}

void Listener::Cut(const Address& peer) {
  const MutexLock lock(mutex_);
  if (const Connection* connection = Find(peer)) ::shutdown(connection->descriptor, SHUT_RDWR);
}

}  // namespace fedpress
