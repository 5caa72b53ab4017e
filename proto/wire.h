// What both ends of the protocol share beyond its messages.

#ifndef FEDPRESS_PROTO_WIRE_H_
#define FEDPRESS_PROTO_WIRE_H_

#include <chrono>
#include <cstdint>
#include <functional>

#include <grpcpp/support/status.h>

#include "fedpress/config.h"
#include "fedpress/status.h"
#include "proto/federation.pb.h"

namespace grpc {
class ClientContext;
}

namespace fedpress {

inline constexpr uint32_t kProtocolVersion = 1;
inline constexpr const char* kNameMetadataKey = "fedpress-name-bin";
inline constexpr const char* kAdminMetadataKey = "fedpress-admin-bin";
// A trailer with the gRPC code, in decimal, with which the server itself has ended the call.
inline constexpr const char* kStatusMetadataKey = "fedpress-status";
inline constexpr const char* kTooLateReason = "too late: the round has closed";

// A client pings a quiet connection this often, and drops it if the answer takes as long again.
inline constexpr std::chrono::milliseconds kPingInterval = std::chrono::seconds(30);
inline constexpr std::chrono::milliseconds kEagerPingInterval =
    std::chrono::seconds(7);  // With several servers.

// The server's own troubles, such as a full disk, travel as UNAVAILABLE: the client tries again.
grpc::Status ToGrpc(const Status& status);

// The outcome of a call that has ended. Only the server's own verdict is a lasting failure; what a
// proxy or gRPC made up is kUnavailable, whatever its code.
//
// A server of version 0.1 marks nothing. An unmarked failure that could be its verdict is taken for
// one if `is_unmarking_server` is absent, or confirms it.
Status FromGrpc(const grpc::Status& status, const grpc::ClientContext& context,
                const std::function<bool()>& is_unmarking_server = {});

// Whether the call, which has ended, has the server's trailer for this status.
bool IsMarked(const grpc::Status& status, const grpc::ClientContext& context);

v1::Table ToProto(const Config& config);
Config FromProto(const v1::Table& table);

}  // namespace fedpress

#endif  // FEDPRESS_PROTO_WIRE_H_
