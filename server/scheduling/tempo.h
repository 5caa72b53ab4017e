#ifndef FEDPRESS_SERVER_SCHEDULING_TEMPO_H_
#define FEDPRESS_SERVER_SCHEDULING_TEMPO_H_

#include <algorithm>
#include <chrono>
#include <deque>
#include <optional>
#include <vector>

#include "server/system/clock.h"

namespace fedpress {

// How long a job's training rounds take, from one opening to the next. Not thread-safe.
class Tempo {
 public:
  // The time in which the job is paused, held up or evaluating is no part of a round. But until one
  // has ended, it is all that there is to go by.
  void Pass(Time::duration time, bool is_running) {
    if (is_running) age_ += time;
    waited_ += time;
  }

  void EndRound() { Add(std::chrono::ceil<Milliseconds>(age_)); }
  void BeginRound() { age_ = {}; }

  // It counts twice, to outvote the round that is open, of which this run sees only the end.
  void Resume(Milliseconds round) {
    Add(round);
    Add(round);
  }

  std::optional<Milliseconds> median() const { return median_; }
  Milliseconds typical() const { return median_.value_or(kFirstGuess); }

  // What to plan with: longer than is typical while the open round drags on, up to `timeout`.
  Milliseconds Expected(Milliseconds timeout) const {
    const auto so_far = std::chrono::floor<Milliseconds>(median_ ? age_ : waited_);
    return std::max(typical(), std::min(so_far / 2, timeout));
  }

 private:
  static constexpr size_t kRoundsRemembered = 5;
  static constexpr Milliseconds kShortest{100};
  // Too short a guess costs a device one more check-in. Too long a one would leave rounds empty.
  static constexpr Milliseconds kFirstGuess{1000};

  void Add(Milliseconds round) {
    recent_.push_back(std::max(round, kShortest));
    if (recent_.size() > kRoundsRemembered) recent_.pop_front();
    std::vector<Milliseconds> sorted(recent_.begin(), recent_.end());
    std::ranges::sort(sorted);
    median_ = sorted[(sorted.size() - 1) / 2];
  }

  Time::duration age_{};
  Time::duration waited_{};
  std::deque<Milliseconds> recent_;
  std::optional<Milliseconds> median_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_SCHEDULING_TEMPO_H_
