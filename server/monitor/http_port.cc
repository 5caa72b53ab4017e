#include "server/monitor/http_port.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <system_error>
#include <utility>

#include <netinet/in.h>
#include <netinet/tcp.h>

#include "core/errors.h"
#include "server/system/file_budget.h"

namespace fedpress {
namespace {

constexpr size_t kMaxRequestBytes = 64 << 10;
// For a whole request to arrive, and for a peer to take any more of its response.
constexpr std::chrono::seconds kPeerPatience(10);
constexpr std::chrono::seconds kAnswerPatience(60);

}  // namespace

struct HttpPort::Exchange {
  enum class Stage : uint8_t { kReceiving, kQueued, kAnswering, kSending, kOver };

  void Enter(Stage next, std::chrono::seconds patience) {
    stage = next;
    deadline = std::chrono::steady_clock::now() + patience;
  }

  void Send() {
    const ssize_t count = ::send(socket, bytes.data() + sent, bytes.size() - sent, MSG_NOSIGNAL);
    if (count < 0 && errno == EAGAIN) return;
    if (count < 0) return End();
    sent += static_cast<size_t>(count);
    if (sent == bytes.size()) return End();
    Enter(Stage::kSending, kPeerPatience);
  }

  // Closes the socket now, since a worker that is stuck may keep the exchange alive for long.
  void End() {
    if (std::exchange(stage, Stage::kOver) != Stage::kOver) ::close(socket);
  }

  int socket = -1;
  Stage stage = Stage::kReceiving;
  std::chrono::steady_clock::time_point deadline;
  size_t worker = 0;
  std::string bytes;  // The request, and then the response.
  size_t sent = 0;
};

Result<std::unique_ptr<HttpPort>> HttpPort::Open(const Address& address, Handler handler) {
  ASSIGN_OR_RETURN(ListeningSockets sockets, ListeningSockets::Bind(address));
  // A connection stays with the kernel until its first bytes come. So a probe, whose request is one
  // packet, cannot be pushed out as an idle one.
  for (const int socket : sockets.descriptors())
    SetOption(socket, IPPROTO_TCP, TCP_DEFER_ACCEPT, static_cast<int>(kPeerPatience.count()));
  const int wake_event = ::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  if (wake_event < 0) {
    return FailedPrecondition("cannot listen on {}: {}", address.ToString(),
                              std::generic_category().message(errno));
  }
  return std::unique_ptr<HttpPort>(
      new HttpPort(std::move(sockets), wake_event, std::move(handler)));
}

HttpPort::HttpPort(ListeningSockets sockets, int wake_event, Handler handler)
    : sockets_(std::move(sockets)),
      wake_event_(wake_event),
      handler_(std::move(handler)),
      max_connections_(SpareConnections()) {
  threads_.emplace_back([this](const std::stop_token& stop) { MoveBytes(stop); });
  for (size_t worker = 0; worker < handler_.workers; ++worker)
    threads_.emplace_back([this, worker](const std::stop_token& stop) { RunWorker(worker, stop); });
}

HttpPort::~HttpPort() {
  threads_.clear();
  for (const auto& exchange : exchanges_) exchange->End();
  ::close(wake_event_);
}

void HttpPort::MoveBytes(const std::stop_token& stop) {
  const std::stop_callback on_stop(stop, [this] { ::eventfd_write(wake_event_, 1); });
  while (!stop.stop_requested()) {
    AwaitEvents();
    const MutexLock lock(mutex_);
    for (const int socket : sockets_.descriptors()) Accept(socket);
    for (const auto& exchange : exchanges_) {
      if (exchange->stage == Exchange::Stage::kReceiving) Receive(*exchange);
      if (exchange->stage == Exchange::Stage::kSending) exchange->Send();
      if (std::chrono::steady_clock::now() > exchange->deadline) exchange->End();
    }
    exchanges_.remove_if(
        [](const auto& exchange) { return exchange->stage == Exchange::Stage::kOver; });
  }
}

void HttpPort::AwaitEvents() {
  constexpr int kDeadlineCheckMs = 1000;
  std::vector<pollfd> waits = {{wake_event_, POLLIN}};
  for (const int socket : sockets_.descriptors()) waits.push_back({socket, POLLIN});
  {
    const MutexLock lock(mutex_);
    for (const auto& exchange : exchanges_) {
      if (exchange->stage == Exchange::Stage::kReceiving)
        waits.push_back({exchange->socket, POLLIN});
      if (exchange->stage == Exchange::Stage::kSending)
        waits.push_back({exchange->socket, POLLOUT});
    }
  }
  ::poll(waits.data(), waits.size(), kDeadlineCheckMs);
  eventfd_t count = 0;
  ::eventfd_read(wake_event_, &count);
}

void HttpPort::Accept(int socket) {
  sockaddr_storage peer{};
  const int connection = AcceptConnection(socket, peer);
  if (connection < 0) return;
  if (exchanges_.size() >= max_connections_) MakeRoom();
  exchanges_.push_back(std::make_shared<Exchange>(Exchange{connection}));
  exchanges_.back()->Enter(Exchange::Stage::kReceiving, kPeerPatience);
}

// Connections have either sent their request or not. This closes the oldest of the commoner kind,
// so that a crowd of one kind cannot push out the other.
void HttpPort::MakeRoom() {
  const auto has_asked = [](const auto& exchange) {
    return exchange->stage != Exchange::Stage::kReceiving;
  };
  const bool most_have_asked =
      2 * std::ranges::count_if(exchanges_, has_asked) > std::ssize(exchanges_);
  const auto oldest = std::ranges::find(exchanges_, most_have_asked, has_asked);
  (*oldest)->End();
  exchanges_.erase(oldest);
}

void HttpPort::Receive(Exchange& exchange) {
  std::array<char, 8192> block;
  const ssize_t count = ::recv(exchange.socket, block.data(), block.size(), 0);
  if (count < 0 && errno == EAGAIN) return;
  if (count <= 0) return exchange.End();
  std::string& request = exchange.bytes;
  const size_t unseen = request.size() - std::min<size_t>(request.size(), 2);
  request.append(block.data(), static_cast<size_t>(count));
  // An empty line ends a request. One that reaches the limit first will be refused as malformed.
  if (request.find("\n\r\n", unseen) == std::string::npos &&
      request.find("\n\n", unseen) == std::string::npos && request.size() < kMaxRequestBytes)
    return;
  exchange.worker = handler_.worker_of(request);
  exchange.Enter(Exchange::Stage::kQueued, kAnswerPatience);
  has_request_.notify_all();
}

void HttpPort::RunWorker(size_t worker, const std::stop_token& stop) {
  std::shared_ptr<Exchange> next;
  const auto find_next = [&]() FEDPRESS_REQUIRES(mutex_) {
    const auto found = std::ranges::find_if(exchanges_, [worker](const auto& exchange) {
      return exchange->stage == Exchange::Stage::kQueued && exchange->worker == worker;
    });
    next = found != exchanges_.end() ? *found : nullptr;
    return next != nullptr || stop.stop_requested();
  };
  const std::stop_callback on_stop(stop, [this] {
    const MutexLock lock(mutex_);
    has_request_.notify_all();
  });
  MutexLock lock(mutex_);
  for (lock.Await(has_request_, find_next); !stop.stop_requested();
       lock.Await(has_request_, find_next)) {
    next->Enter(Exchange::Stage::kAnswering, kAnswerPatience);
    const std::string request = std::move(next->bytes);
    lock.Unlock();
    std::string response = handler_.answer(request);
    lock.Relock();
    if (next->stage == Exchange::Stage::kOver) continue;
    next->bytes = std::move(response);
    next->Enter(Exchange::Stage::kSending, kPeerPatience);
    ::eventfd_write(wake_event_, 1);
  }
}

}  // namespace fedpress
