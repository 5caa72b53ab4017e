#include "server/transport/listener.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include <netinet/in.h>
#include <netinet/tcp.h>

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

Listener::Listener(size_t max_connections, size_t uploaders, bool has_https) {
  const size_t files = FilesForClients();
  const size_t for_updates = std::min(files / 2, uploaders);
  const size_t for_tasks = has_https ? std::min(files / 4, uploaders) : 0;
  max_connections_ = std::min(max_connections, files - for_updates - for_tasks);
  max_excess_ = SpareConnections() + for_tasks;
}

Status Listener::Bind(Door door, const Address& address) {
  ASSIGN_OR_RETURN(ListeningSockets sockets, ListeningSockets::Bind(address));
  sockets_.emplace(door, std::move(sockets));
  return {};
}

void Listener::Start(Acceptor acceptor) {
  thread_ = std::jthread(
      [this, acceptor = std::move(acceptor)](const std::stop_token& stop) { Run(acceptor, stop); });
}

void Listener::Stop() {
  thread_ = {};
  for (auto& [door, sockets] : sockets_) sockets.Close();
}

void Listener::Run(const Acceptor& acceptor, const std::stop_token& stop) {
  std::vector<pollfd> waits;
  std::vector<Door> doors;
  for (const auto& [door, sockets] : sockets_) {
    for (const int socket : sockets.descriptors()) waits.push_back({socket, POLLIN});
    doors.resize(waits.size(), door);
  }
  while (!stop.stop_requested()) {
    ::poll(waits.data(), waits.size(), kPollMs);
    for (size_t i = 0; i < waits.size(); ++i) {
      sockaddr_storage peer{};
      const int connection = waits[i].revents != 0 ? AcceptConnection(waits[i].fd, peer) : -1;
      if (connection < 0) continue;
      if (const Link link{doors[i], AddressOf(peer)}; Register(connection, link)) {
        Prepare(connection);
        acceptor(link, waits[i].fd, connection);
      } else {
        ::close(connection);
      }
    }
    const MutexLock lock(mutex_);
    Sweep(excess_ > 0 ? 1s : 5s);
  }
}

bool Listener::Register(int descriptor, const Link& link) {
  const MutexLock lock(mutex_);
  const auto is_full = [this]() FEDPRESS_REQUIRES(mutex_) {
    return connections_.size() - excess_ >= max_connections_;
  };
  if (is_full()) Sweep(connections_.size() * 10us);  // About a tenth of this thread's time at most.
  if (const auto old = connections_.extract(link.Key()); old && old.mapped().cut_at) --excess_;
  Connection connection{descriptor, InodeOf(descriptor)};
  if (is_full()) {
    if (excess_ == max_excess_) return false;
    ++excess_;
    connection.cut_at = std::chrono::steady_clock::now() + kExcessLifetime;
  }
  connections_.emplace(link.Key(), connection);
  return true;
}

// Forgets closed connections, and cuts those over the limit whose time is up.
void Listener::Sweep(Time::duration unless_within) {
  const Time now = std::chrono::steady_clock::now();
  if (now - swept_ < unless_within) return;
  swept_ = now;
  std::erase_if(connections_, [](const auto& entry) { return !entry.second.IsOpen(); });
  excess_ = 0;
  for (const auto& [key, connection] : connections_) {
    if (!connection.cut_at) continue;
    ++excess_;
    if (now > *connection.cut_at) ::shutdown(connection.descriptor, SHUT_RDWR);
  }
}

bool Listener::Connection::IsOpen() const { return InodeOf(descriptor) == inode; }

Listener::Connection* Listener::Find(const Link& link) {
  const auto found = connections_.find(link.Key());
  return found != connections_.end() && found->second.IsOpen() ? &found->second : nullptr;
}

bool Listener::IsOverLimit(const Link& link) {
  const MutexLock lock(mutex_);
  const Connection* connection = excess_ > 0 ? Find(link) : nullptr;
  return connection != nullptr && connection->cut_at;
}

void Listener::Spare(const Link& link) {
  const MutexLock lock(mutex_);
  Connection* connection = Find(link);
  if (connection != nullptr && connection->cut_at) connection->cut_at = Time::max();
}

std::optional<uint64_t> Listener::BytesMoved(const Link& link) {
  const MutexLock lock(mutex_);
  const Connection* connection = Find(link);
  return connection != nullptr ? BytesMovedOn(connection->descriptor) : std::nullopt;
}

void Listener::Cut(const Link& link) {
  const MutexLock lock(mutex_);
  if (const Connection* connection = Find(link)) ::shutdown(connection->descriptor, SHUT_RDWR);
}

}  // namespace fedpress
