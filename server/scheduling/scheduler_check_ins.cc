// The part of the Scheduler that answers check-ins: who gets a place, and when the others come
// back.

#include <algorithm>
#include <cmath>
#include <ranges>

#include "core/hash.h"
#include "server/scheduling/scheduler.h"

namespace fedpress {
namespace {

// A relay gets its places from the root, by the demand that it reports. So a client that asks
// without waiting is held while the root answers; and if that takes longer, it still counts as
// demand until it should have come back.
constexpr Milliseconds kTimeToAskRoot(750);
constexpr Milliseconds kTimeToComeBack(3000);

// The head start of a job with an earlier turn, which answers its waiting clients at each tick.
constexpr Milliseconds kHeadStart = 5 * kTick;

// A client with less patience asks briefly.
constexpr Milliseconds kShortestLongPoll(1000);

}  // namespace

void Scheduler::AwaitTask(Poll poll) {
  const MutexLock lock(mutex_);
  busy_waiters_.erase(poll.client);
  const Time now = Advance();
  const Time until = now + poll.patience;
  Waiter waiter{std::move(poll), until};
  waiter.came_at = now;
  NoteSeen(waiter.client, now);
  waiter.is_drawn = !is_drawn_ || is_drawn_(waiter.client);
  waiter.rests_until = rests_.Until(waiter.client);
  waiter.first_round = bars_.FirstRound(waiter.client);

  const bool is_crowded = pacer_.IsCrowded(waiter.device().lane());
  if (is_crowded) waiter.until = now;
  waiter.stays = !is_crowded && waiter.patience >= kShortestLongPoll;
  waiter.is_due = pacer_.Arrive(waiter.device(), waiter.stays);
  last_check_in_ = now;
  ++check_in_count_;
  early_count_ += waiter.is_due ? 0 : 1;

  if (round_.rules().is_relayed && IsDemand(waiter, now))
    waiter.until = std::max(waiter.until, now + kTimeToAskRoot);
  TimeFreePlaces(now);
  if (const Time held_from = MayHoldFrom(waiter); held_from > now && held_from != Time::max())
    waiter.until = std::max(waiter.until, held_from);
  sent_away_.erase(waiter.client);
  if (round_.rules().takes_all && IsHandingOut()) round_.Start(now);
  if (TryToAnswerCheckIn(waiter, now)) return;
  const uint64_t lot = Hash64(waiter.client, seed_);
  check_ins_.emplace(lot, std::move(waiter));
}

std::vector<size_t> Scheduler::DrawAmong(std::span<const std::string> clients) const {
  const MutexLock lock(mutex_);
  std::multimap<uint64_t, size_t> by_lot;
  for (size_t i = 0; i < clients.size(); ++i) {
    const bool is_barred = !is_evaluation_ && number_ < bars_.FirstRound(clients[i]);
    if (!is_barred && (!is_drawn_ || is_drawn_(clients[i])))
      by_lot.emplace(Hash64(clients[i], seed_), i);
  }
  const auto positions = std::views::values(by_lot);
  return {positions.begin(), positions.end()};
}

bool Scheduler::TryToAnswerCheckIn(const Waiter& waiter, Time now) {
  if (finished_ || (waiter.first_round == Bars::kForGood && !MayEvaluate(waiter))) {
    seen_.Erase(waiter.client);
    waiter.reply({.kind = Answer::Kind::kFinished});
    return true;
  }
  const bool is_demand = !waiter.abandoned.stop_requested() && IsDemand(waiter, now);
  const bool had_task = is_demand && round_.HasTask(waiter.client);
  Answer answer{Answer::Kind::kAskAgain, version_};
  if (is_demand && IsHandingOut() && now >= MayHoldFrom(waiter) &&
      round_.Offer(waiter.client, now)) {
    answer.kind = Answer::Kind::kTask;
    if (!had_task) NotePlaceTaken(waiter);
    TimeFreePlaces(now);
  } else if (!IsOver(waiter, now)) {
    return false;
  } else {
    if (!waiter.stays) answer.come_back = ComeBack(waiter, now);
    if (round_.rules().is_relayed && is_demand && answer.come_back <= kTimeToComeBack)
      sent_away_[waiter.client] = now;
  }
  NoteSeen(waiter.client, now);
  answer.time_left = round_.TimeLeft(now);
  waiter.reply(answer);
  return true;
}

bool Scheduler::IsDemand(const Waiter& waiter, Time now) const {
  return IsWanted(waiter, now) && !round_.HasUpdateOf(waiter.client) && MayTakePlace(waiter, now);
}

bool Scheduler::MayTakePlace(const Waiter& waiter, Time now) const {
  const RoundRules& rules = round_.rules();
  if (rules.takes_all || round_.HasTask(waiter.client)) return true;
  const Time::duration free_for = now - free_since_.value_or(now);
  const size_t places = rules.Places();
  if (!waiter.stays) return waiter.is_due || pacer_.TakesAnyone(waiter.device(), places, free_for);

  const size_t free = round_.free_places();
  const auto owed = static_cast<size_t>(owed_to_sleepers_);
  // Sleepers that are far behind are waited for longer. Chance alone would keep them behind.
  const Milliseconds hold = pacer_.hold() * (owed > 2 * places ? 2 : 1);
  return free == 0 || free > owed || free_for >= hold ||
         !pacer_.ExpectsAnyone(is_evaluation_, hold - free_for);
}

Time Scheduler::MayHoldFrom(const Waiter& waiter) const {
  if (!round_.rules().holds_clients || !waiter.jobs_ahead || round_.HasTask(waiter.client))
    return Time::min();
  if (!fillable_since_) return Time::max();
  return std::max(waiter.came_at, *fillable_since_) +
         static_cast<int64_t>(*waiter.jobs_ahead) * kHeadStart;
}

std::optional<Scheduler::Turn> Scheduler::turn() const {
  const MutexLock lock(mutex_);
  if (!pacing_.training.holds_clients) return std::nullopt;
  if (is_evaluation_ || !free_since_) return Turn();
  return Turn{round_.updates() + round_.tasks_out() == 0, turn_since_};
}

bool Scheduler::LetGo(uint64_t version, const std::string& client) {
  const MutexLock lock(mutex_);
  if (version != version_ || !round_.LetGo(client)) return false;
  turn_since_ = clock_.Now();
  ForgetSilentClients(turn_since_);
  return true;
}

void Scheduler::NotePlaceTaken(const Waiter& waiter) {
  if (!waiter.stays) {
    owed_to_sleepers_ = std::max(0.0, owed_to_sleepers_ - 1);
    return pacer_.NoteTask(waiter.device());
  }
  busy_waiters_.insert(waiter.client);
  const double earned = pacer_.SleepersFor(is_evaluation_) /
                        static_cast<double>(std::max(wanted_waiters_, busy_waiters_.size()));
  // What sleepers have missed is made good later, but only for a few rounds back.
  const double most = earned + 3 * static_cast<double>(round_.rules().Places());
  owed_to_sleepers_ = std::min(owed_to_sleepers_ + earned, most);
}

Milliseconds Scheduler::ComeBack(const Waiter& waiter, Time now) {
  if (rounds_until_drawn_ && waiter.trains) return ComeBackForDraw(waiter, now);
  Milliseconds rest = std::chrono::ceil<Milliseconds>(std::max(waiter.rests_until, now) - now);
  if (!is_evaluation_ && round_.HasUpdateOf(waiter.client))
    rest = std::max(rest, pacing_.training.min_gap);
  // Rounds may well get shorter, so a barred client comes back halfway, and is told again.
  if (waiter.first_round > number_ && !MayEvaluate(waiter)) {
    const Milliseconds barred_for = (waiter.first_round - number_) * pacer_.round();
    rest = std::max(rest, std::min(barred_for / 2, pacing_.training.max_absence / 2));
  }
  return pacer_.SendAway(waiter.device(), waiter.trains ? rest : Milliseconds(0));
}

// No such round is shorter than its timeout. So the client is never late, and one that is early is
// told again. Which rounds it is drawn for does not change, so neither does the privacy account.
Milliseconds Scheduler::ComeBackForDraw(const Waiter& waiter, Time now) {
  const Milliseconds timeout = pacing_.training.timeout;
  const bool is_training = !is_evaluation_ && !round_.closed();
  if (is_training && waiter.is_drawn && !round_.HasUpdateOf(waiter.client))
    return pacer_.Expect(waiter.device(), timeout / 8, timeout / 8);
  // A small fleet can afford to ask in each round, and the job then knows that it is still there.
  const uint64_t rounds_between =
      pacer_.IsCrowded(Pacer::Lane::kTrainers) ? rounds_until_drawn_(waiter.client) : 0;
  const int64_t skipped = std::min<int64_t>(static_cast<int64_t>(rounds_between),
                                            pacing_.training.max_absence / timeout);
  const Milliseconds left = is_training ? round_.TimeLeft(now) : Milliseconds(0);
  return pacer_.Expect(waiter.device(), left + skipped * timeout + timeout / 16, timeout / 4);
}

size_t Scheduler::CountDemand(Time now) {
  std::erase_if(sent_away_,
                [&](const auto& entry) { return now - entry.second > kTimeToComeBack; });
  size_t demand = sent_away_.size();
  for (const auto& [lot, waiter] : check_ins_) demand += IsDemand(waiter, now) ? 1 : 0;
  return demand;
}

void Scheduler::DrawIfDue(Time now) {
  if (!admitted_at_ || is_drawing_) return;
  const RoundRules& rules = round_.rules();
  auto wanted = static_cast<size_t>(std::lround(pacer_.SleepersFor(is_evaluation_)));
  for (auto next = check_ins_.begin(); next != check_ins_.end() && wanted < rules.min_waiting;
       ++next)
    wanted += IsWanted(next->second, now) && !next->second.abandoned.stop_requested() ? 1 : 0;
  is_drawing_ = (rules.min_waiting == 0 && !rules.wait) || round_.started() ||
                now >= *admitted_at_ + rules.wait.value_or(rules.timeout) ||
                (rules.min_waiting > 0 && wanted >= rules.min_waiting);
}

void Scheduler::TimeFreePlaces(Time now) {
  if (!IsHandingOut() || !round_.has_free_place()) {
    free_since_.reset();
  } else if (!free_since_) {
    free_since_ = now;
  }
  if (!free_since_ || !round_.rules().holds_clients || seen_.size() < round_.rules().min_clients) {
    fillable_since_.reset();
  } else if (!fillable_since_) {
    fillable_since_ = now;
  }
}

// Of a large sampled fleet only those come who are drawn. A round that waited for one of them would
// show that there is one, so the fleet counts as present until chance cannot explain its silence.
bool Scheduler::HasClients(Time now) const {
  constexpr int64_t kDrawsToBeSure = 20;
  const RoundRules& rules = round_.rules();
  const int64_t rounds = 1 + kDrawsToBeSure / static_cast<int64_t>(rules.clients_per_round);
  return !check_ins_.empty() || (pacer_.IsCrowded(Pacer::Lane::kTrainers) &&
                                 (now - last_check_in_) / rounds < rules.timeout);
}

}  // namespace fedpress
