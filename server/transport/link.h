#ifndef FEDPRESS_SERVER_TRANSPORT_LINK_H_
#define FEDPRESS_SERVER_TRANSPORT_LINK_H_

#include <cstdint>
#include <string>

#include "core/address.h"

namespace fedpress {

enum class Door : uint8_t { kGrpc, kHttps };

// Names a connection. A peer may use one port of its own for both doors.
struct Link {
  std::string Key() const { return (door == Door::kGrpc ? "grpc " : "https ") + peer.ToString(); }

  Door door = Door::kGrpc;
  Address peer;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSPORT_LINK_H_
