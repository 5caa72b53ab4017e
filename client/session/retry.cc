#include "client/session/retry.h"

#include <algorithm>

#include "core/errors.h"
#include "core/hash.h"
#include "core/pause.h"
#include "core/text.h"
#include "proto/protocol.h"

namespace fedpress::internal {
namespace {

using std::chrono::milliseconds;
using Clock = std::chrono::steady_clock;

constexpr milliseconds kFirstPause(50);
constexpr milliseconds kLongestPause(10'000);  // Between two attempts at the same address.
constexpr milliseconds kLongestVisit(
    10'000);  // Of a device with a usual absence, during an outage.

// A random time from half of `longest` up to it.
milliseconds Jittered(milliseconds longest) {
  return longest / 2 + milliseconds(RandomId() % (longest.count() / 2 + 1));
}

}  // namespace

Status Retry(Transport& transport, const RetryPolicy& policy, const std::stop_token& stop,
             const std::function<Status()>& attempt) {
  return RetryTransfer(transport, policy, stop, [&](Headway& /*none*/) { return attempt(); });
}

Status RetryTransfer(Transport& transport, const RetryPolicy& policy, const std::stop_token& stop,
                     const std::function<Status(Headway&)>& attempt) {
  const auto log = [&](LogLevel level, const std::string& message) {
    if (policy.log) policy.log(level, message);
  };
  const std::unique_ptr<Recovery> recovery = transport.NewRecovery();
  const int addresses = static_cast<int>(transport.address_count());
  Headway headway;
  milliseconds backoff = kFirstPause;
  std::optional<Clock::time_point> failing_since;
  Clock::duration excused{};  // The time of the last attempt that may have made headway.
  const auto time_left = [&] {
    if (!policy.give_up_after) return milliseconds::max();
    const Clock::duration outage = Clock::now() - *failing_since - excused;
    return *policy.give_up_after - std::chrono::floor<milliseconds>(outage);
  };
  const milliseconds visit = std::min(policy.usual_absence / 8, kLongestVisit);
  Clock::time_point woke = Clock::now();
  for (int attempts = 1; !stop.stop_requested(); ++attempts) {
    const Clock::time_point began = Clock::now();
    recovery->BeforeAttempt();
    Status status = attempt(headway);
    if (status.code() != StatusCode::kUnavailable) {
      if (status.ok() && failing_since) log(LogLevel::kInfo, "the server answers again");
      return status;
    }
    // The failure of an attempt that has made headway begins a new outage. So does that of one
    // that outlasted two pings, which would have ended it if it had not reached the server.
    const Clock::duration took = Clock::now() - began;
    const Headway::Gain gain = headway.EndAttempt();
    if (!failing_since || gain == Headway::Gain::kSome || took > 2 * kPingInterval) {
      failing_since = Clock::now();
      excused = {};
      backoff = kFirstPause;
    } else if (gain == Headway::Gain::kUnknown) {
      excused = took;
    }

    const bool is_at_longest_pause = backoff * addresses >= kLongestPause - kFirstPause;
    const Recovery::Diagnosis found =
        recovery->Diagnose(status, /*check_again=*/is_at_longest_pause, time_left(), stop);
    const milliseconds asked = transport.retry_after();
    if (found.status.code() != StatusCode::kUnavailable || time_left() <= asked)
      return found.status;
    if (found.is_new) {
      log(LogLevel::kWarning,
          "the server is unavailable; retrying: " + Quoted(found.status.message()));
    }
    if (visit.count() > 0 && attempts >= 2 * addresses && Clock::now() - woke >= visit) {
      Pause(std::min(Jittered(policy.usual_absence), time_left()), stop);
      woke = Clock::now();
      attempts = 0;
      backoff = kFirstPause;
    }
    recovery->Wait(std::min(asked + Jittered(backoff), time_left()), *failing_since, stop);
    backoff = std::min(backoff * 3 / 2, kLongestPause / addresses);
  }
  return Cancelled("the client was cancelled");
}

SilenceCheck::SilenceCheck(Transport& transport, Timeout timeout) {
  if (!timeout) return;
  const milliseconds half = std::min<milliseconds>(*timeout, std::chrono::years(10)) / 2;
  pinger_ = Thread([this, &transport, half, began = Clock::now()](const std::stop_token& stop) {
    if (Pause(half, stop)) move_on_ = transport.ProbeForSilence(began, stop);
  });
}

bool SilenceCheck::MoveOnIfSilent() {
  pinger_ = {};
  return move_on_ && move_on_();
}

}  // namespace fedpress::internal
