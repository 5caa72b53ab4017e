// A child of fork() has its parent's connections without the threads that serve them, so using or
// closing one would hang. channel.cc, which makes the connections, defines these.

#ifndef FEDPRESS_CLIENT_FORKS_H_
#define FEDPRESS_CLIENT_FORKS_H_

#include "fedpress/status.h"

namespace fedpress::internal {

// Whether this process was forked from one with a connected client.
bool IsForked();

// Fails in such a process with kFailedPrecondition, and says what to do.
Status CheckNotForked();

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_FORKS_H_
