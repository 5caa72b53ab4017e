// The server's sockets. gRPC could listen itself, but then nothing could count connections before
// their handshake, or see whether bytes move within a frame.

#ifndef FEDPRESS_SERVER_TRANSPORT_LISTENER_H_
#define FEDPRESS_SERVER_TRANSPORT_LISTENER_H_

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "core/address.h"
#include "core/mutex.h"
#include "server/system/sockets.h"

namespace fedpress {

// A connection is known by its peer's address. Thread-safe.
class Listener {
 public:
  // Takes over a connection's descriptor.
  using Acceptor = std::function<void(int listening, int connection)>;

  // It may take fewer connections than asked, to leave descriptors for the files of `uploaders`.
  static Result<std::unique_ptr<Listener>> Bind(const Address& address, size_t max_connections,
                                                size_t uploaders);
  ~Listener();

  const std::vector<Address>& addresses() const { return sockets_.addresses(); }
  size_t max_connections() const { return max_connections_; }

  void Start(Acceptor acceptor);
  void Stop();

  // A few connections past the limit are let in for a moment, so that they can be told why not.
  bool IsSurplus(const Address& peer);

  // In both directions, as far as the peer has acknowledged them. Nothing once it is closed.
  std::optional<uint64_t> BytesMoved(const Address& peer);

  void Cut(const Address& peer);

 private:
  using Clock = std::chrono::steady_clock;

  // The acceptor closes descriptors without telling, so the inode shows if one is still this
  // socket.
  struct Connection {
    bool IsOpen() const;

    int descriptor;
    ino_t inode;
    std::optional<Clock::time_point> surplus_since;
  };

  Listener(ListeningSockets sockets, size_t max_connections);
  void Run(const Acceptor& acceptor, const std::stop_token& stop);
  bool Register(int descriptor, const Address& peer);
  void Sweep(Clock::duration unless_within) FEDPRESS_REQUIRES(mutex_);
  const Connection* Find(const Address& peer) const FEDPRESS_REQUIRES(mutex_);

  const size_t max_connections_;
  const size_t max_surplus_;
  ListeningSockets sockets_;

  mutable Mutex mutex_;
  std::map<std::string, Connection> connections_ FEDPRESS_GUARDED_BY(mutex_);
  size_t surplus_ FEDPRESS_GUARDED_BY(mutex_) = 0;
  Clock::time_point swept_ FEDPRESS_GUARDED_BY(mutex_);

  std::jthread thread_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSPORT_LISTENER_H_
