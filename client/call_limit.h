#ifndef FEDPRESS_CLIENT_CALL_LIMIT_H_
#define FEDPRESS_CLIENT_CALL_LIMIT_H_

#include <algorithm>
#include <stop_token>
#include <thread>

#include "client/connection.h"
#include "fedpress/client.h"

namespace fedpress::internal {

// Runs call(stop), where `stop` is requested when `cancel` is or the time is up. In the second
// case the call's kCancelled becomes kDeadlineExceeded.
template <typename Call>
auto WithinLimit(const std::stop_token& cancel, Timeout timeout, Call call)
    -> decltype(call(cancel)) {
  if (!timeout) return call(cancel);
  std::stop_source either;
  const std::stop_callback on_cancel(cancel, [&] { either.request_stop(); });
  const std::jthread timer([&](const std::stop_token& done) {
    if (Pause(std::min<std::chrono::milliseconds>(*timeout, std::chrono::years(10)), done))
      either.request_stop();
  });
  auto outcome = call(either.get_token());
  StatusCode code{};
  if constexpr (std::is_same_v<decltype(outcome), Status>) {
    code = outcome.code();
  } else {
    code = outcome.status().code();
  }
  if (code != StatusCode::kCancelled || cancel.stop_requested()) return outcome;
  return Status(StatusCode::kDeadlineExceeded,
                "the call's time of " + std::to_string(timeout->count()) + " ms is up");
}

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_CALL_LIMIT_H_
