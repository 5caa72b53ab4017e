// Tells the server's verdict on a call from a failure that a proxy or gRPC itself has reported.
// Only a verdict is final: after anything else the client keeps its update and tries again.

#ifndef FEDPRESS_CLIENT_TRANSPORT_GRPC_VERDICT_H_
#define FEDPRESS_CLIENT_TRANSPORT_GRPC_VERDICT_H_

#include <functional>

#include <grpcpp/client_context.h>

#include "fedpress/status.h"

namespace fedpress::internal {

// Whether the call, which has ended, has the trailer by which the server confirms this status.
bool HasStatusTrailer(const grpc::Status& status, const grpc::ClientContext& context);

// The outcome of a call that has ended. A failure that is no verdict is kUnavailable, whatever its
// gRPC code.
//
// A server of version 0.1 sends no trailer. So a failure without one, whose code only an
// application gives, counts as a verdict unless `is_old_server` is given and returns false.
Status FromGrpc(const grpc::Status& status, const grpc::ClientContext& context,
                const std::function<bool()>& is_old_server = {});

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_TRANSPORT_GRPC_VERDICT_H_
