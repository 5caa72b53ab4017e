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

#include "core/mutex.h"
#include "server/system/clock.h"
#include "server/system/sockets.h"
#include "server/transport/link.h"

namespace fedpress {

// Both doors share one limit on connections. Thread-safe, once it has started.
class Listener {
 public:
  // Takes over a connection's descriptor.
  using Acceptor = std::function<void(const Link& link, int listening, int connection)>;

  // It may take fewer connections than asked, to leave descriptors for the files of `uploaders`
  // and, with HTTPS, for their further connections.
  Listener(size_t max_connections, size_t uploaders, bool has_https);

  Status Bind(Door door, const Address& address);

  const std::vector<Address>& addresses(Door door) const { return sockets_.at(door).addresses(); }
  size_t max_connections() const { return max_connections_; }

  void Start(Acceptor acceptor);
  void Stop();

  // A few connections past the limit are let in for a moment, to be told why they are refused.
  bool IsOverLimit(const Link& link);

  // Lets such a connection stay until it closes. Over HTTPS a task needs new connections, and would
  // never finish while waiting clients take every place that comes free.
  void Spare(const Link& link);

  // See BytesMovedOn. Nothing once the connection is closed.
  std::optional<uint64_t> BytesMoved(const Link& link);

  void Cut(const Link& link);

 private:
  // The acceptor closes descriptors without notice, and their numbers are then reused. The inode
  // shows whether the descriptor still is this connection's.
  struct Connection {
    bool IsOpen() const;

    int descriptor;
    ino_t inode;
    std::optional<Time> cut_at;  // Set if it is past the limit.
  };

  void Run(const Acceptor& acceptor, const std::stop_token& stop);
  bool Register(int descriptor, const Link& link);
  void Sweep(Time::duration unless_within) FEDPRESS_REQUIRES(mutex_);
  Connection* Find(const Link& link) FEDPRESS_REQUIRES(mutex_);

  size_t max_connections_;
  size_t max_excess_;
  std::map<Door, ListeningSockets> sockets_;

  mutable Mutex mutex_;
  std::map<std::string, Connection> connections_ FEDPRESS_GUARDED_BY(mutex_);
  size_t excess_ FEDPRESS_GUARDED_BY(mutex_) = 0;
  Time swept_ FEDPRESS_GUARDED_BY(mutex_);

  std::jthread thread_;  // Last, so that it ends before the sockets close.
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSPORT_LISTENER_H_
