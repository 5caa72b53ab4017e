#include "client/transport/grpc/fork_guard.h"

#include <pthread.h>

#include <atomic>

#include <grpc/grpc.h>

#include "core/errors.h"

namespace fedpress::internal {
namespace {

std::atomic<bool> grpc_ran_at_fork = false;
std::atomic<bool> is_forked = false;

}  // namespace

// gRPC shuts down a moment after its last channel has gone, and a child that is forked later may
// use it. Whether it runs is asked in the parent, since in the child gRPC's lock could be held for
// ever.
void WatchForForks() {
  [[maybe_unused]] static const int registered =
      ::pthread_atfork([] { grpc_ran_at_fork = is_forked || grpc_is_initialized() != 0; }, nullptr,
                       [] { is_forked = grpc_ran_at_fork.load(); });
}

bool IsForked() { return is_forked; }

Status CheckNotForked() {
  if (!is_forked) return {};
  return FailedPrecondition(
      "this process was forked from one with a connected client, and gRPC does not survive a fork; "
      "fork before the first client connects, or start the process with spawn or exec");
}

}  // namespace fedpress::internal
