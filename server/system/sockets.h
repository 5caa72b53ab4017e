#ifndef FEDPRESS_SERVER_SYSTEM_SOCKETS_H_
#define FEDPRESS_SERVER_SYSTEM_SOCKETS_H_

#include <sys/socket.h>

#include <optional>
#include <vector>

#include "core/address.h"

namespace fedpress {

void SetOption(int socket, int level, int name, int value);

// As gRPC names a peer: without a zone, and an IPv4 address as such.
Address AddressOf(const sockaddr_storage& storage);

// A connection that does not block, or -1 if there is none. When descriptors or memory have run
// out, it pauses first, so that a caller's loop does not spin.
int AcceptConnection(int socket, sockaddr_storage& peer);

// Pings and lease renewals alone move fewer bytes than this, and so cannot hide a stall.
inline constexpr uint64_t kBytesThatCountAsMoving = 4096;

// The bytes received, plus those sent and acknowledged.
std::optional<uint64_t> BytesMovedOn(int connection);

// The sockets that listen on one port. They do not block.
class ListeningSockets {
 public:
  // Binds every address of the host that this machine has; for "localhost", both loopbacks.
  static Result<ListeningSockets> Bind(const Address& address);

  ListeningSockets(ListeningSockets&&) = default;
  ListeningSockets& operator=(ListeningSockets&&) = delete;
  ~ListeningSockets() { Close(); }

  const std::vector<int>& descriptors() const { return descriptors_; }
  const std::vector<Address>& addresses() const { return addresses_; }

  void Close();

 private:
  ListeningSockets() = default;

  std::vector<int> descriptors_;
  std::vector<Address> addresses_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_SYSTEM_SOCKETS_H_
