// The way to the Python process that has started this server, and holds its hooks. Each call is a
// line of JSON on a socket, and so is its reply. Only the package speaks it, so it may change.

#ifndef FEDPRESS_SERVER_SYSTEM_HOOK_CHANNEL_H_
#define FEDPRESS_SERVER_SYSTEM_HOOK_CHANNEL_H_

#include <functional>
#include <string>

#include <nlohmann/json_fwd.hpp>

#include "fedpress/status.h"

namespace fedpress {

// For one thread at a time.
class HookChannel {
 public:
  explicit HookChannel(int socket) : socket_(socket) {}

  // `keep_waiting` is called every few milliseconds. Fails with kCancelled once that returns false,
  // or if the other end has gone.
  Result<nlohmann::json> Call(const std::string& hook, nlohmann::json arguments,
                              const std::function<bool()>& keep_waiting);

  // Has the other end raise `why`, since what a hook has returned cannot be used. Always fails.
  Status Refuse(const Status& why, const std::function<bool()>& keep_waiting);

 private:
  Status Exchange();

  const int socket_;
  uint64_t calls_ = 0;
  std::string unsent_;  // A call that was given up is still sent whole, and its reply passed over.
  std::string received_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_SYSTEM_HOOK_CHANNEL_H_
