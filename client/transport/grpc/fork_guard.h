// A child of fork() has its parent's connections without the threads that serve them, so using or
// closing one would hang.

#ifndef FEDPRESS_CLIENT_TRANSPORT_GRPC_FORK_GUARD_H_
#define FEDPRESS_CLIENT_TRANSPORT_GRPC_FORK_GUARD_H_

#include "fedpress/status.h"

namespace fedpress::internal {

// Call before gRPC is first used.
void WatchForForks();

// Whether this process was forked from one with a connected client.
bool IsForked();

// Fails in such a process with kFailedPrecondition, and says what to do.
Status CheckNotForked();

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_TRANSPORT_GRPC_FORK_GUARD_H_
