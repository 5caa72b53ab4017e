// What both ends of the protocol share beyond its messages, over any transport.

#ifndef FEDPRESS_PROTO_PROTOCOL_H_
#define FEDPRESS_PROTO_PROTOCOL_H_

#include <chrono>
#include <cstdint>

#include "fedpress/config.h"
#include "proto/federation.pb.h"

namespace fedpress {

inline constexpr uint32_t kProtocolVersion = 1;
// Of a check-in for the published model. A server that would take it for a task's refuses this.
inline constexpr uint32_t kPublishingProtocolVersion = 2;
inline constexpr const char* kTooLateReason = "too late: the round has closed";

// A client pings a quiet connection this often, and drops it if the answer takes as long again.
inline constexpr std::chrono::milliseconds kPingInterval = std::chrono::seconds(30);
// The same for a client that has other servers to turn to.
inline constexpr std::chrono::milliseconds kEagerPingInterval = std::chrono::seconds(7);

// Watches a task that does not exist. Any server answers that at once, and it changes nothing.
v1::WatchRequest PingRequest();

v1::Table ToProto(const Config& config);
Config FromProto(const v1::Table& table);

}  // namespace fedpress

#endif  // FEDPRESS_PROTO_PROTOCOL_H_
