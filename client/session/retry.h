// Getting past a server that is unavailable or silent, over any transport.

#ifndef FEDPRESS_CLIENT_SESSION_RETRY_H_
#define FEDPRESS_CLIENT_SESSION_RETRY_H_

#include <chrono>
#include <functional>
#include <optional>
#include <stop_token>
#include <string_view>

#include "client/session/headway.h"
#include "client/transport/transport.h"
#include "core/thread.h"
#include "fedpress/client.h"

namespace fedpress::internal {

struct RetryPolicy {
  std::optional<std::chrono::milliseconds> give_up_after;
  std::function<void(LogLevel, std::string_view)> log;

  // For the check-in of a device that the server has last sent away for this long. If it finds no
  // server within a few seconds, it stays away about as long again. So those who wake during an
  // outage do not pile up, and a server that returns meets its usual load.
  std::chrono::milliseconds usual_absence{0};
};

// Repeats `attempt` while it fails with kUnavailable, after pauses that grow and are jittered, so
// that a fleet does not return all at once to a server that has restarted. It also ends if the
// transport finds a lasting cause, such as an expired certificate.
Status Retry(Transport& transport, const RetryPolicy& policy, const std::stop_token& stop,
             const std::function<Status()>& attempt);

// The same, but the pauses and the time to give up start anew after each attempt that has made
// headway. So a link that is cut often is not taken for one long outage.
Status RetryTransfer(Transport& transport, const RetryPolicy& policy, const std::stop_token& stop,
                     const std::function<Status(Headway&)>& attempt);

// Lives as long as one of the app's calls. A long poll is as quiet as a dead connection, so halfway
// through the call's timeout this pings the server, which answers that at once.
class SilenceCheck {
 public:
  SilenceCheck(Transport& transport, Timeout timeout);

  // Call when the time is up. True if the server has been silent, and so the next call makes a new
  // connection, to the next address.
  bool MoveOnIfSilent();

 private:
  std::function<bool()> move_on_;  // Set by the thread, if its ping got no answer.
  Thread pinger_;
};

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_SESSION_RETRY_H_
