#include "tests/server/scheduling/virtual_fleet.h"

#include <algorithm>
#include <utility>

namespace fedpress {
namespace {

using namespace std::chrono_literals;

constexpr uint32_t kRoundsPerEvaluation = 5;

}  // namespace

VirtualFleet::VirtualFleet(RoundRules rules, size_t evaluators)
    : rules_(rules), evaluators_(evaluators) {
  After(0ms, [this] { Serve({}, {}); });
  After(0ms, [this] { Tick(); });
}

void VirtualFleet::Add(size_t count, Habit habit, Milliseconds spread) {
  const size_t first = devices_.size();
  for (size_t device = first; device < first + count; ++device) {
    devices_.push_back({habit});
    After(UpTo(spread), [this, device] { CheckIn(device); });
  }
}

VirtualFleet::Tally VirtualFleet::Run(Milliseconds time) {
  for (const Time end = now_ + time; events_.begin()->first <= end;) {
    auto event = events_.extract(events_.begin());
    now_ = event.key();
    event.mapped()();
  }
  return std::exchange(tally_, {});
}

void VirtualFleet::Restart(Milliseconds downtime, bool keeps_calendar) {
  Pacer::Memory memory = scheduler_->RememberPacing();
  if (!keeps_calendar) memory.lanes = {};
  scheduler_->Dismiss();
  down_until_ = now_ + downtime;
  After(downtime, [=, this] { Serve(memory, downtime); });
}

double VirtualFleet::MeanUpdates(Habit habit) const {
  double updates = 0;
  for (const Device& device : devices_) updates += device.habit == habit ? device.updates : 0;
  return updates / static_cast<double>(std::ranges::count(devices_, habit, &Device::habit));
}

void VirtualFleet::ForgetUpdates() {
  for (Device& device : devices_) device.updates = 0;
}

void VirtualFleet::After(Milliseconds delay, std::function<void()> event) {
  events_.emplace(now_ + delay, std::move(event));
}

Milliseconds VirtualFleet::UpTo(Milliseconds most) {
  return Milliseconds(random_() % static_cast<uint64_t>(most.count() + 1));
}

void VirtualFleet::Serve(const Pacer::Memory& memory, Milliseconds age) {
  scheduler_ = std::make_unique<Scheduler>(static_cast<Clock&>(*this));
  scheduler_->SetPacing({rules_, evaluators_, random_()}, memory, age);
  delivered_.clear();
  OpenRound();
}

void VirtualFleet::OpenRound() {
  Scheduler::Opening opening{.version = version_,
                             .round = round_,
                             .rules = rules_,
                             .is_evaluation = is_evaluation_,
                             .seed = random_()};
  if (is_evaluation_)
    opening.rules = {.clients_per_round = evaluators_, .min_clients = 0, .timeout = rules_.timeout};
  for (uint32_t back = 1; back <= rules_.max_staleness && back < version_; ++back)
    opening.earlier[version_ - back];
  if (configure && !is_evaluation_) configure(opening);
  scheduler_->Open(std::move(opening));
  scheduler_->Admit();
}

void VirtualFleet::Tick() {
  After(200ms, [this] { Tick(); });
  if (now_ < down_until_) return;
  const Scheduler::Progress progress = scheduler_->Tick();
  tally_.most_waiting = std::max(tally_.most_waiting, progress.waiting_clients);
  if (!progress.ready_to_fold) return;

  (is_evaluation_ ? tally_.evaluations : tally_.rounds) += 1;
  (is_evaluation_ ? tally_.reports : tally_.updates) += static_cast<double>(delivered_.size());
  for (const size_t device : std::exchange(delivered_, {})) {
    if (is_evaluation_) break;
    ++devices_[device].updates;
    devices_[device].delivered_at.push_back(now_);
    const Rests::Rest rest{Rests::IdOf(std::to_string(device)), now_ + rules_.min_gap};
    if (rules_.min_gap > 0ms) scheduler_->Rest({&rest, 1});
  }
  is_evaluation_ = evaluators_ > 0 && !is_evaluation_ && round_ % kRoundsPerEvaluation == 0;
  round_ += is_evaluation_ ? 0 : 1;
  ++version_;
  OpenRound();
}

void VirtualFleet::CheckIn(size_t device) {
  const Habit habit = devices_[device].habit;
  const auto again = [this, device] { CheckIn(device); };
  if (habit == Habit::kGone) return;
  if (now_ <= down_until_)
    return After(std::chrono::ceil<Milliseconds>(down_until_ - now_) + 1ms + UpTo(1s), again);
  tally_.check_ins += 1;
  const auto on_answer = [=, this](Scheduler::Answer answer) {
    if (answer.kind == Scheduler::Answer::Kind::kTask) {
      return After(kTraining * 4 / 5 + UpTo(kTraining * 2 / 5),
                   [=, this] { Deliver(device, answer.version); });
    }
    const Milliseconds told = answer.come_back.value_or(1ms);
    if (habit == Habit::kPesters) return After(1s, again);
    After(told + (habit == Habit::kAsksLate ? UpTo(told) : 0ms), again);
  };
  const bool evaluates = habit == Habit::kEvaluates;
  scheduler_->AwaitTask({.client = std::to_string(device),
                         .patience = habit == Habit::kWaits || evaluates ? 50s : 0s,
                         .reply = on_answer,
                         .trains = !evaluates,
                         .evaluates = evaluates});
}

void VirtualFleet::Deliver(size_t device, uint64_t version) {
  const std::string name = std::to_string(device);
  const std::optional<Scheduler::Placement> placement = scheduler_->Consider(version, name, 1);
  const bool is_wanted = placement && placement->disposition == Round::Disposition::kWanted;
  // An asynchronous update waits for the next round.
  if (now_ <= down_until_ || (is_wanted && scheduler_->Tick().ready_to_fold))
    return After(200ms, [=, this] { Deliver(device, version); });
  if (is_wanted) {
    scheduler_->BeginStoring(version, name, 1);
    scheduler_->EndStoring(name, 1, /*stored=*/true);
    delivered_.push_back(device);
  }
  After(5ms, [this, device] { CheckIn(device); });
}

}  // namespace fedpress
