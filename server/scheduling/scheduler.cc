#include "server/scheduling/scheduler.h"

#include <algorithm>

#include <fmt/core.h>

#include "core/hash.h"

namespace fedpress {
namespace {

using Kind = Scheduler::Answer::Kind;
using Disposition = Round::Disposition;

}  // namespace

void Scheduler::AwaitCancellation(uint64_t version, Poll poll) {
  const MutexLock lock(mutex_);
  const Time now = clock_.Now();
  const Time until = now + poll.patience;
  Waiter waiter{std::move(poll), until, version};
  if (IsLive(version, waiter.client)) {
    round_.Renew(waiter.client, now);
    NoteSeen(waiter.client, now);
  }
  if (!TryToAnswerWatcher(waiter, now)) watchers_.push_back(std::move(waiter));
}

bool Scheduler::IsLive(uint64_t version, const std::string& client) const {
  const auto tasks = tasks_.find(version);
  return tasks != tasks_.end() && !tasks->second.delivered.contains(client) &&
         (round_.rules().IsAsynchronous() || !round_.closed());
}

bool Scheduler::Renew(uint64_t version, const std::string& client) {
  const MutexLock lock(mutex_);
  if (!IsLive(version, client)) return false;
  round_.Renew(client, clock_.Now());
  return true;
}

void Scheduler::Release(uint64_t version, const std::string& client) {
  const MutexLock lock(mutex_);
  if (!IsLive(version, client)) return;
  round_.Release(client, clock_.Now());
  AnswerAllThatCanBe();
}

std::optional<Scheduler::Placement> Scheduler::PlacementOf(uint64_t version,
                                                           const std::string& client,
                                                           uint64_t update_id) const {
  const auto found = tasks_.find(version);
  if (found == tasks_.end()) return std::nullopt;
  const auto& [round, delivered] = found->second;
  Disposition disposition = round_.DispositionOf(client, update_id);
  if (const auto earlier = delivered.find(client); earlier != delivered.end()) {
    disposition = earlier->second == update_id ? Disposition::kAccepted : Disposition::kDuplicate;
  } else if (disposition == Disposition::kWanted && !is_evaluation_ &&
             (clock_.Now() < rests_.Until(client) || number_ < bars_.FirstRound(client))) {
    disposition = Disposition::kTooLate;
  } else if ((disposition == Disposition::kWanted && !admitted_at_) ||
             (disposition == Disposition::kTooLate && round_.rules().IsAsynchronous())) {
    disposition = Disposition::kUndecided;
  }
  return Placement{disposition, spool_, round, round_.IsProvisional(client), is_evaluation_};
}

std::optional<Scheduler::Placement> Scheduler::Consider(uint64_t version, const std::string& client,
                                                        uint64_t update_id) {
  const MutexLock lock(mutex_);
  std::optional<Placement> placement = PlacementOf(version, client, update_id);
  if (!placement) return placement;
  Disposition& disposition = placement->disposition;
  if (disposition == Disposition::kUndecided && round_.rules().IsAsynchronous())
    disposition = Disposition::kWanted;
  if (disposition == Disposition::kWanted && trouble_) disposition = Disposition::kUndecided;
  return placement;
}

std::optional<Scheduler::Placement> Scheduler::BeginStoring(uint64_t version,
                                                            const std::string& client,
                                                            uint64_t update_id) {
  constexpr std::chrono::seconds kPatience(2);
  MutexLock lock(mutex_);
  std::optional<Placement> placement;
  clock_.Await(lock, changed_, kPatience, [&]() FEDPRESS_REQUIRES(mutex_) {
    placement = PlacementOf(version, client, update_id);
    return !placement || placement->disposition != Disposition::kUndecided || dismissed_ ||
           trouble_;
  });
  if (placement && placement->disposition == Disposition::kWanted) round_.BeginStoring(client);
  return placement;
}

void Scheduler::EndStoring(const std::string& client, uint64_t update_id, bool stored) {
  const MutexLock lock(mutex_);
  if (stored) {
    round_.Accept(client, update_id, clock_.Now());
    NoteSeen(client, clock_.Now());
  } else {
    round_.AbortStoring(client);
  }
  changed_.notify_all();
  // An update takes the place that its task had, unless tasks outlive rounds.
  if (round_.closed() || (round_.rules().IsAsynchronous() && round_.has_free_place()))
    AnswerAllThatCanBe();
}

void Scheduler::NoteAbsence(uint64_t version, Absence absence) {
  const MutexLock lock(mutex_);
  if (tasks_.contains(version)) round_.NoteAbsence(std::move(absence));
}

void Scheduler::Hold(uint64_t version, Trouble trouble) {
  const MutexLock lock(mutex_);
  if (tasks_.contains(version)) trouble_ = std::move(trouble);
}

std::string Scheduler::trouble() {
  const MutexLock lock(mutex_);
  return trouble_ ? trouble_->reason : "";
}

void Scheduler::SetPaused(bool paused) {
  const MutexLock lock(mutex_);
  Advance();
  paused_ = paused;
  AnswerAllThatCanBe();
}

std::vector<Scheduler::Presence> Scheduler::Present() {
  using State = Presence::State;
  const MutexLock lock(mutex_);
  const Time now = clock_.Now();
  std::set<std::string_view> waiting;
  for (const auto& [lot, check_in] : check_ins_) waiting.insert(check_in.client);
  std::vector<Presence> present;
  present.reserve(seen_.size());
  for (const Roster::Sighting* sighting : seen_.ByName()) {
    const auto& [client, seen] = *sighting;
    State state = waiting.contains(client) ? State::kWaiting : State::kAway;
    if (!finished_ && round_.HasUpdateOf(client)) state = State::kDelivered;
    if (round_.HasTask(client) && IsLive(version_, client)) state = State::kTraining;
    present.push_back({client, state, std::chrono::round<Milliseconds>(now - seen)});
  }
  return present;
}

Scheduler::Fleet Scheduler::fleet() const {
  const MutexLock lock(mutex_);
  return DescribeFleet();
}

Scheduler::Fleet Scheduler::DescribeFleet() const {
  return {.sleeping = pacer_.sleepers(),
          .resting = rests_.size(),
          .is_paced = pacer_.IsCrowded(Pacer::Lane::kTrainers),
          .window = pacer_.window(),
          .round = pacer_.round(),
          .hold = pacer_.hold(),
          .check_ins = check_in_count_,
          .early_check_ins = early_count_};
}

std::optional<Disposition> Scheduler::Claim(uint64_t version, const std::string& client,
                                            uint64_t update_id) {
  const MutexLock lock(mutex_);
  const std::optional<Placement> placement = PlacementOf(version, client, update_id);
  if (!placement) return std::nullopt;
  if (placement->disposition != Disposition::kWanted) return placement->disposition;
  round_.AcceptProvisionally(client, update_id, clock_.Now());
  if (round_.closed()) AnswerAllThatCanBe();
  return Disposition::kProvisional;
}

void Scheduler::Withdraw(const std::vector<std::string>& clients) {
  const MutexLock lock(mutex_);
  for (const std::string& client : clients) round_.Withdraw(client);
}

size_t Scheduler::Reserve(uint64_t version, uint64_t relay, size_t places) {
  const MutexLock lock(mutex_);
  if (version != version_ || finished_) return 0;
  return round_.Lend(relay, {.most = paused_ || trouble_ ? 0 : places}, clock_.Now());
}

std::optional<size_t> Scheduler::Lend(uint64_t version, uint64_t relay, Round::Loan loan) {
  const MutexLock lock(mutex_);
  if (version != version_ || finished_ || !admitted_at_) return std::nullopt;
  if (paused_ || trouble_) loan.most = loan.ahead = 0;
  return round_.Lend(relay, loan, clock_.Now());
}

void Scheduler::SetQuota(uint64_t version, size_t places) {
  const MutexLock lock(mutex_);
  if (version != version_) return;
  round_.SetQuota(places);
  if (round_.has_free_place()) AnswerAllThatCanBe();
}

void Scheduler::SetElsewhere(size_t population, std::optional<Milliseconds> round) {
  const MutexLock lock(mutex_);
  pacer_.SetDevicesElsewhere(population);
  if (round) pacer_.FollowRoot(*round);
}

Rests::Batch Scheduler::RestsFrom(uint64_t position, size_t most) const {
  const MutexLock lock(mutex_);
  return rests_.From(position, most);
}

Bars::Batch Scheduler::BarsFrom(uint64_t list_id, uint64_t position, size_t most) const {
  const MutexLock lock(mutex_);
  return bars_.From(list_id, position, most);
}

void Scheduler::SetPacing(Pacing pacing, const Pacer::Memory& memory, Milliseconds age) {
  const MutexLock lock(mutex_);
  pacing_ = pacing;
  pacer_.Configure(pacing_.training, pacing_.evaluators, pacing_.seed);
  Advance();
  pacer_.Restore(memory, age);
}

Pacer::Memory Scheduler::RememberPacing() const {
  const MutexLock lock(mutex_);
  return pacer_.Remember();
}

void Scheduler::Rest(std::span<const Rests::Rest> rests) {
  if (rests.empty()) return;
  const MutexLock lock(mutex_);
  rests_.Add(rests);
  for (auto& [lot, check_in] : check_ins_) check_in.rests_until = rests_.Until(check_in.client);
}

void Scheduler::Bar(uint64_t list_id, std::span<const Bars::Bar> bars) {
  const MutexLock lock(mutex_);
  bars_.Add(list_id, bars);
  for (auto& [lot, check_in] : check_ins_) check_in.first_round = bars_.FirstRound(check_in.client);
}

void Scheduler::Open(Opening opening) {
  const MutexLock lock(mutex_);
  const Time now = Advance();
  if (opening.version != version_) {
    if (!is_evaluation_ && round_.started()) pacer_.tempo().EndRound();
    pacer_.tempo().BeginRound();
  }
  version_ = opening.version;
  spool_ = opening.spool.value_or(version_);
  is_drawn_ = std::move(opening.is_drawn);
  rounds_until_drawn_ = std::move(opening.rounds_until_drawn);
  tasks_ = std::move(opening.earlier);
  tasks_[version_].round = number_ = opening.round;
  const Round previous = std::exchange(round_, Round(opening.rules));
  if (opening.rules.IsAsynchronous()) round_.Continue(previous, now);
  is_evaluation_ = opening.is_evaluation;
  seed_ = opening.seed;
  admitted_at_.reset();
  is_drawing_ = finished_ = was_ready_ = false;
  turn_since_ = now;

  ForgetSilentClients(now);
  std::erase_if(busy_waiters_, [&](const std::string& client) {
    return !previous.HasTask(client) && !previous.HasUpdateOf(client);
  });
  for (const auto& [client, update_id] : opening.accepted) {
    round_.Accept(client, update_id, now);
    NoteSeen(client, now);
  }
  if (opening.is_closed) round_.Close();
  for (auto old_lots = std::exchange(check_ins_, {}); !old_lots.empty();) {
    auto check_in = old_lots.extract(old_lots.begin());
    check_in.key() = Hash64(check_in.mapped().client, seed_);
    check_in.mapped().is_drawn = !is_drawn_ || is_drawn_(check_in.mapped().client);
    check_ins_.insert(std::move(check_in));
  }
}

void Scheduler::Admit() {
  const MutexLock lock(mutex_);
  if (!admitted_at_) {
    admitted_at_ = clock_.Now();
    round_.Restart(*admitted_at_);
  }
  trouble_.reset();
  changed_.notify_all();
  AnswerAllThatCanBe();
}

void Scheduler::CloseAt(size_t updates) {
  const MutexLock lock(mutex_);
  round_.CloseAt(updates, clock_.Now());
}

Scheduler::Progress Scheduler::Tick() {
  const MutexLock lock(mutex_);
  const Time now = clock_.Now();
  if (admitted_at_) round_.Tick(now);
  AnswerAllThatCanBe();
  return {.ready_to_fold = round_.ready_to_fold(),
          .updates = round_.updates(),
          .updates_wanted = round_.rules().clients_per_round,
          .tasks_out = round_.tasks_out(),
          .places_held = round_.places_held(),
          .population = std::max(seen_.size(), check_ins_.size() + pacer_.sleepers()),
          .wanted_clients = round_.rules().is_relayed ? CountDemand(now) : 0,
          .is_handing_out = IsHandingOut(),
          .waiting_clients = check_ins_.size(),
          .fleet = DescribeFleet(),
          .waiting_for = WaitingFor(),
          .age = std::chrono::round<Milliseconds>(now - round_.started().value_or(now)),
          .overdue = round_.overdue(),
          .trouble = trouble_,
          .paused = paused_,
          .absences = round_.ready_to_fold() ? round_.absences() : std::vector<Absence>()};
}

std::string Scheduler::WaitingFor() const {
  if (admitted_at_ && !is_drawing_ && !round_.closed())
    return fmt::format("clients to gather for the draw: {} so far", check_ins_.size());
  std::string what = round_.WaitingFor();
  if (is_evaluation_ || !round_.has_free_place()) return what;
  if (rests_.size() > 0) what += fmt::format("; {} within selection.min_gap", rests_.size());
  if (!bars_.empty()) what += "; some clients are barred by the limits on participation";
  return what;
}

std::vector<std::string> Scheduler::Spooled(uint64_t version) {
  const MutexLock lock(mutex_);
  return version == version_ && !finished_ ? round_.Spooled() : std::vector<std::string>();
}

void Scheduler::Abandon() {
  MutexLock lock(mutex_);
  round_.Close();
  tasks_.clear();
  AnswerAllThatCanBe();
  lock.Await(changed_, [this]() FEDPRESS_REQUIRES(mutex_) { return round_.ready_to_fold(); });
  round_ = Round(RoundRules());
  admitted_at_.reset();
  is_drawing_ = finished_ = was_ready_ = false;
}

void Scheduler::Suspend() {
  MutexLock lock(mutex_);
  admitted_at_.reset();
  is_drawing_ = false;
  lock.Await(changed_, [this]() FEDPRESS_REQUIRES(mutex_) { return !round_.is_storing(); });
}

void Scheduler::Finish() {
  const MutexLock lock(mutex_);
  finished_ = true;
  tasks_.clear();
  trouble_.reset();
  changed_.notify_all();
  AnswerAllThatCanBe();
}

bool Scheduler::EveryoneKnowsOfFinish() {
  const MutexLock lock(mutex_);
  return finished_ && seen_.size() == 0;
}

void Scheduler::Dismiss() {
  const MutexLock lock(mutex_);
  dismissed_ = true;
  AnswerAllThatCanBe();
}

Time Scheduler::Advance() {
  const Time now = clock_.Now();
  rests_.DropEnded(now);
  pacer_.Advance(now, check_ins_.size() + busy_waiters_.size(),
                 !paused_ && !trouble_ && !is_evaluation_);
  return now;
}

// There is room for all who may wait, and for those that a round brings.
void Scheduler::NoteSeen(const std::string& client, Time now) {
  constexpr size_t kFewestRemembered = 10'000;
  const size_t places = round_.rules().Places();
  seen_.Note(client, now,
             kFewestRemembered + check_ins_.size() + (Pacer::kCheckInsPerPlace + 1) * places);
}

void Scheduler::ForgetSilentClients(Time now) {
  seen_.ForgetBefore(now - std::max<Milliseconds>(round_.rules().timeout, std::chrono::minutes(2)));
}

bool Scheduler::TryToAnswerWatcher(const Waiter& waiter, Time now) {
  if (!IsLive(waiter.version, waiter.client)) {
    waiter.reply({.kind = Kind::kCancelled});
    return true;
  }
  if (!IsOver(waiter, now)) return false;
  NoteSeen(waiter.client, now);
  waiter.reply({Kind::kAskAgain, version_, round_.TimeLeft(now)});
  return true;
}

void Scheduler::AnswerAllThatCanBe() {
  const Time now = Advance();
  DrawIfDue(now);
  // An evaluation ends at its timeout even if no client takes such tasks.
  if (is_evaluation_ && is_drawing_ && !paused_) round_.Start(now);
  // So does a sampled round, whoever was drawn; but a job without clients spends no privacy.
  if (round_.rules().takes_all && IsHandingOut() && HasClients(now)) round_.Start(now);
  TimeFreePlaces(now);
  wanted_waiters_ = busy_waiters_.size();
  for (const auto& [lot, waiter] : check_ins_) {
    const bool takes_such = is_evaluation_ ? waiter.evaluates : waiter.trains;
    wanted_waiters_ += waiter.stays && takes_such ? 1 : 0;
  }
  watchers_.remove_if([&](const Waiter& waiter)
                          FEDPRESS_REQUIRES(mutex_) { return TryToAnswerWatcher(waiter, now); });
  std::erase_if(check_ins_, [&](const auto& entry) FEDPRESS_REQUIRES(mutex_) {
    return TryToAnswerCheckIn(entry.second, now);
  });
  if (round_.ready_to_fold() || dismissed_) changed_.notify_all();
  if (!std::exchange(was_ready_, round_.ready_to_fold()) && was_ready_) clock_.Wake();
}

}  // namespace fedpress
