// What both ends of the protocol share beyond its messages.

#ifndef FEDPRESS_PROTO_WIRE_H_
#define FEDPRESS_PROTO_WIRE_H_

#include <chrono>
#include <cstdint>

#include <grpcpp/support/status.h>

#include "fedpress/config.h"
#include "fedpress/status.h"
#include "proto/federation.pb.h"

namespace fedpress {

inline constexpr uint32_t kProtocolVersion = 1;
inline constexpr const char* kNameMetadataKey = "fedpress-name-bin";
inline constexpr const char* kAdminMetadataKey = "fedpress-admin-bin";
inline constexpr const char* kTooLateReason = "too late: the round has closed";

// A client pings a quiet connection this often, and drops it if the answer takes as long again.
inline constexpr std::chrono::milliseconds kPingInterval = std::chrono::seconds(30);
inline constexpr std::chrono::milliseconds kEagerPingInterval =
    std::chrono::seconds(7);  // With several servers.

// The server's own troubles, such as a full disk, travel as UNAVAILABLE: the client tries again.
grpc::Status ToGrpc(const Status& status);
Status FromGrpc(const grpc::Status& status);

v1::Table ToProto(const Config& config);
Config FromProto(const v1::Table& table);

}  // namespace fedpress

#endif  // FEDPRESS_PROTO_WIRE_H_
