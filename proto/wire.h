// How the protocol travels over gRPC: metadata keys and status codes.

#ifndef FEDPRESS_PROTO_WIRE_H_
#define FEDPRESS_PROTO_WIRE_H_

#include <grpcpp/support/status.h>

#include "fedpress/status.h"
#include "proto/protocol.h"

namespace fedpress {

inline constexpr const char* kNameMetadataKey = "fedpress-name-bin";
inline constexpr const char* kAdminMetadataKey = "fedpress-admin-bin";
// A trailer with the gRPC code, in decimal, with which the server itself has ended the call.
inline constexpr const char* kStatusMetadataKey = "fedpress-status";

// The server's own troubles, such as a full disk, travel as UNAVAILABLE: the client tries again.
grpc::Status ToGrpc(const Status& status);

// The reverse, for a code that is known to come from the server and not from a proxy.
StatusCode FromGrpcCode(grpc::StatusCode code);

}  // namespace fedpress

#endif  // FEDPRESS_PROTO_WIRE_H_
