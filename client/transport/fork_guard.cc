#include "client/transport/fork_guard.h"

#ifndef _WIN32
#include <pthread.h>
#endif

#include <algorithm>
#include <array>
#include <atomic>

#include "core/errors.h"

namespace fedpress::internal {
namespace {

std::array<std::atomic<bool (*)()>, 2> probes;
std::atomic<bool> was_connected_at_fork = false;
std::atomic<bool> is_forked = false;

[[maybe_unused]] void BeforeFork() {
  was_connected_at_fork = is_forked || std::ranges::any_of(probes, [](const auto& slot) {
                            const auto is_connected = slot.load();
                            return is_connected != nullptr && is_connected();
                          });
}

}  // namespace

void WatchForForks(bool (*is_connected)()) {
#ifndef _WIN32  // It has no fork.
  [[maybe_unused]] static const int registered =
      ::pthread_atfork(BeforeFork, nullptr, [] { is_forked = was_connected_at_fork.load(); });
#endif
  for (auto& slot : probes) {
    bool (*held)() = nullptr;
    if (slot.compare_exchange_strong(held, is_connected) || held == is_connected) return;
  }
}

bool IsForked() { return is_forked; }

Status CheckNotForked() {
  if (!is_forked) return {};
  return FailedPrecondition(
      "this process was forked from one with a connected client, which does not survive a fork; "
      "fork before the first client connects, or start the process with spawn or exec");
}

}  // namespace fedpress::internal
