// A child of fork() has its parent's connections without the threads that serve them, so using or
// closing one would hang.

#ifndef FEDPRESS_CLIENT_TRANSPORT_FORK_GUARD_H_
#define FEDPRESS_CLIENT_TRANSPORT_FORK_GUARD_H_

#include "fedpress/status.h"

namespace fedpress::internal {

// Call before a transport first connects. `is_connected` is asked in the parent at each fork, since
// in the child a lock could be held for ever. There is room for one function of each transport.
void WatchForForks(bool (*is_connected)());

// Whether this process was forked from one with a connected client.
bool IsForked();

// Fails in such a process with kFailedPrecondition, and says what to do.
Status CheckNotForked();

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_TRANSPORT_FORK_GUARD_H_
