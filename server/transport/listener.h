// The server's sockets. gRPC could listen itself, but then nothing could count connections before
// their handshake, or see whether bytes move within a frame.

#ifndef FEDPRESS_SERVER_TRANSPORT_LISTENER_H_
#define FEDPRESS_SERVER_TRANSPORT_LISTENER_H_

#include <sys/types.h>

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "core/address.h"
#include "core/mutex.h"
#include "server/system/clock.h"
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

  const std::vector<Address>& addresses() const { return sockets_.addresses(); }
  size_t max_connections() const { return max_connections_; }

  void Start(Acceptor acceptor);
  void Stop();

  // A few connections past the limit are let in for a moment, to be told why they are refused.
  bool IsOverLimit(const Address& peer);

  // The bytes received, plus those sent and acknowledged. Nothing once the connection is closed.
  std::optional<uint64_t> BytesMoved(const Address& peer);

  void Cut(const Address& peer);

 private:
  // The acceptor closes descriptors without notice, and their numbers are then reused. The inode
  // shows whether the descriptor still is this connection's.
  struct Connection {
    bool IsOpen() const;

    int descriptor;
    ino_t inode;
    std::optional<Time> excess_since;
  };

  Listener(ListeningSockets sockets, size_t max_connections);
  void Run(const Acceptor& acceptor, const std::stop_token& stop);
  bool Register(int descriptor, const Address& peer);
  void Sweep(Time::duration unless_within) FEDPRESS_REQUIRES(mutex_);
  const Connection* Find(const Address& peer) const FEDPRESS_REQUIRES(mutex_);

  const size_t max_connections_;
  const size_t max_excess_;
  ListeningSockets sockets_;

  mutable Mutex mutex_;
  std::map<std::string, Connection> connections_ FEDPRESS_GUARDED_BY(mutex_);
  size_t excess_ FEDPRESS_GUARDED_BY(mutex_) = 0;
  Time swept_ FEDPRESS_GUARDED_BY(mutex_);

  std::jthread thread_;  // Last, so that it ends before the sockets close.
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSPORT_LISTENER_H_
