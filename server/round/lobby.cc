#include "server/round/lobby.h"

#include <algorithm>
#include <set>

#include <fmt/core.h>

#include "core/hash.h"

namespace fedpress {
namespace {

using Kind = Lobby::Answer::Kind;
using Standing = Round::Standing;

// A relay gets its places from the root, by the demand that it reports. So a client that asks
// without waiting is held while the root answers; and if that takes longer, it still counts as
// demand until it should have come back.
constexpr Milliseconds kTimeToAskRoot(750);
constexpr Milliseconds kTimeToComeBack(3000);

}  // namespace

void Lobby::AwaitTask(Poll poll) {
  const std::lock_guard lock(mutex_);
  const Time now = clock_();
  const Time until = now + poll.patience;
  Waiter waiter{std::move(poll), until};
  last_seen_[waiter.client] = now;
  waiter.is_drawn = !is_drawn_ || is_drawn_(waiter.client);
  if (round_.rules().is_relayed && !round_.HasUpdateOf(waiter.client))
    waiter.until = std::max(until, now + kTimeToAskRoot);
  sent_away_.erase(waiter.client);
  if (round_.rules().takes_all && IsHandingOut()) round_.Start(now);
  if (TryToAnswerSeeker(waiter, now)) return;
  const uint64_t lot = Hash64(waiter.client, seed_);
  seekers_.emplace(lot, std::move(waiter));
}

void Lobby::AwaitCancellation(uint64_t version, Poll poll) {
  const std::lock_guard lock(mutex_);
  const Time now = clock_();
  const Time until = now + poll.patience;
  Waiter waiter{std::move(poll), until, version};
  if (IsLive(version, waiter.client)) {
    round_.Renew(waiter.client, now);
    last_seen_[waiter.client] = now;
  }
  if (!TryToAnswerWatcher(waiter, now)) watchers_.push_back(std::move(waiter));
}

bool Lobby::IsLive(uint64_t version, const std::string& client) const {
  const auto tasks = tasks_.find(version);
  return tasks != tasks_.end() && !tasks->second.delivered.contains(client) &&
         (round_.rules().IsAsynchronous() || !round_.closed());
}

bool Lobby::Renew(uint64_t version, const std::string& client) {
  const std::lock_guard lock(mutex_);
  if (!IsLive(version, client)) return false;
  round_.Renew(client, clock_());
  return true;
}

void Lobby::Release(uint64_t version, const std::string& client) {
  const std::lock_guard lock(mutex_);
  if (!IsLive(version, client)) return;
  round_.Release(client, clock_());
  AnswerAllThatCanBe();
}

std::optional<Lobby::Prospect> Lobby::ProspectOf(uint64_t version, const std::string& client,
                                                 uint64_t update_id) const {
  const auto found = tasks_.find(version);
  if (found == tasks_.end()) return std::nullopt;
  const auto& [round, delivered] = found->second;
  Standing standing = round_.StandingOf(client, update_id);
  if (const auto earlier = delivered.find(client); earlier != delivered.end()) {
    standing = earlier->second == update_id ? Standing::kAccepted : Standing::kDuplicate;
  } else if ((standing == Standing::kWelcome && !admitted_at_) ||
             (standing == Standing::kTooLate && round_.rules().IsAsynchronous())) {
    standing = Standing::kUndecided;
  }
  return Prospect{standing, spool_, round, round_.rules().is_relayed};
}

std::optional<Lobby::Prospect> Lobby::Consider(uint64_t version, const std::string& client,
                                               uint64_t update_id) {
  const std::lock_guard lock(mutex_);
  std::optional<Prospect> prospect = ProspectOf(version, client, update_id);
  if (!prospect) return prospect;
  Standing& standing = prospect->standing;
  if (standing == Standing::kUndecided && round_.rules().IsAsynchronous())
    standing = Standing::kWelcome;
  if (standing == Standing::kWelcome && trouble_) standing = Standing::kUndecided;
  return prospect;
}

std::optional<Lobby::Prospect> Lobby::BeginStoring(uint64_t version, const std::string& client,
                                                   uint64_t update_id) {
  constexpr std::chrono::seconds kPatience(2);
  std::unique_lock lock(mutex_);
  std::optional<Prospect> prospect;
  changed_.wait_for(lock, kPatience, [&] {
    prospect = ProspectOf(version, client, update_id);
    return !prospect || prospect->standing != Standing::kUndecided || dismissed_ || trouble_;
  });
  if (prospect && prospect->standing == Standing::kWelcome) round_.BeginStoring(client);
  return prospect;
}

void Lobby::EndStoring(const std::string& client, uint64_t update_id, bool stored) {
  const std::lock_guard lock(mutex_);
  if (stored) {
    round_.Accept(client, update_id, clock_());
    last_seen_[client] = clock_();
  } else {
    round_.AbortStoring(client);
  }
  changed_.notify_all();
  // An update takes the place that its task had, unless tasks outlive rounds.
  if (round_.closed() || (round_.rules().IsAsynchronous() && round_.has_free_place()))
    AnswerAllThatCanBe();
}

void Lobby::NoteAbsence(uint64_t version, Absence absence) {
  const std::lock_guard lock(mutex_);
  if (tasks_.contains(version)) round_.NoteAbsence(std::move(absence));
}

void Lobby::Hold(uint64_t version, Trouble trouble) {
  const std::lock_guard lock(mutex_);
  if (tasks_.contains(version)) trouble_ = std::move(trouble);
}

std::string Lobby::trouble() {
  const std::lock_guard lock(mutex_);
  return trouble_ ? trouble_->reason : "";
}

void Lobby::SetPaused(bool paused) {
  const std::lock_guard lock(mutex_);
  paused_ = paused;
  AnswerAllThatCanBe();
}

std::vector<Lobby::Presence> Lobby::Present() {
  using State = Presence::State;
  const std::lock_guard lock(mutex_);
  const Time now = clock_();
  std::set<std::string_view> waiting;
  for (const auto& [lot, seeker] : seekers_) waiting.insert(seeker.client);
  std::vector<Presence> present;
  present.reserve(last_seen_.size());
  for (const auto& [client, seen] : last_seen_) {
    State state = waiting.contains(client) ? State::kWaiting : State::kAway;
    if (!finished_ && round_.HasUpdateOf(client)) state = State::kDelivered;
    if (round_.HasTask(client) && IsLive(version_, client)) state = State::kTraining;
    present.push_back({client, state, std::chrono::round<Milliseconds>(now - seen)});
  }
  return present;
}

std::optional<Standing> Lobby::Claim(uint64_t version, const std::string& client,
                                     uint64_t update_id) {
  const std::lock_guard lock(mutex_);
  const std::optional<Prospect> prospect = ProspectOf(version, client, update_id);
  if (!prospect) return std::nullopt;
  if (prospect->standing != Standing::kWelcome) return prospect->standing;
  round_.AcceptProvisionally(client, update_id, clock_());
  if (round_.closed()) AnswerAllThatCanBe();
  return Standing::kProvisional;
}

void Lobby::Withdraw(const std::vector<std::string>& clients) {
  const std::lock_guard lock(mutex_);
  for (const std::string& client : clients) round_.Withdraw(client);
}

size_t Lobby::Reserve(uint64_t version, uint64_t relay, size_t places) {
  const std::lock_guard lock(mutex_);
  if (version != version_ || finished_) return 0;
  return round_.Lend(relay, {.most = paused_ || trouble_ ? 0 : places}, clock_());
}

std::optional<size_t> Lobby::Lend(uint64_t version, uint64_t relay, Round::Loan loan) {
  const std::lock_guard lock(mutex_);
  if (version != version_ || finished_ || !admitted_at_) return std::nullopt;
  if (paused_ || trouble_) loan.most = 0;
  return round_.Lend(relay, loan, clock_());
}

void Lobby::SetQuota(uint64_t version, size_t places) {
  const std::lock_guard lock(mutex_);
  if (version != version_) return;
  round_.SetQuota(places);
  if (round_.has_free_place()) AnswerAllThatCanBe();
}

void Lobby::Open(Opening opening) {
  const std::lock_guard lock(mutex_);
  const Time now = clock_();
  version_ = opening.version;
  spool_ = opening.spool.value_or(version_);
  is_drawn_ = std::move(opening.is_drawn);
  tasks_ = std::move(opening.earlier);
  tasks_[version_].round = opening.round;
  const Round previous = std::exchange(round_, Round(opening.rules));
  if (opening.rules.IsAsynchronous()) round_.Continue(previous, now);
  is_evaluation_ = opening.is_evaluation;
  seed_ = opening.seed;
  admitted_at_.reset();
  is_drawing_ = finished_ = false;

  const Milliseconds remembered =
      std::max<Milliseconds>(opening.rules.timeout, std::chrono::minutes(2));
  std::erase_if(last_seen_, [&](const auto& entry) { return now - entry.second > remembered; });
  for (const auto& [client, update_id] : opening.accepted) {
    round_.Accept(client, update_id, now);
    last_seen_[client] = now;
  }
  if (opening.is_closed) round_.Close();
  for (auto old_lots = std::exchange(seekers_, {}); !old_lots.empty();) {
    auto seeker = old_lots.extract(old_lots.begin());
    seeker.key() = Hash64(seeker.mapped().client, seed_);
    seeker.mapped().is_drawn = !is_drawn_ || is_drawn_(seeker.mapped().client);
    seekers_.insert(std::move(seeker));
  }
}

void Lobby::Admit() {
  const std::lock_guard lock(mutex_);
  if (!admitted_at_) admitted_at_ = clock_();
  trouble_.reset();
  changed_.notify_all();
  AnswerAllThatCanBe();
}

Lobby::Progress Lobby::Tick(Milliseconds patience) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, patience, [this] { return round_.ready_to_fold() || dismissed_; });
  const Time now = clock_();
  round_.Tick(now);
  AnswerAllThatCanBe();
  const bool is_gathering = admitted_at_ && !is_drawing_ && !round_.closed();
  return {.ready_to_fold = round_.ready_to_fold(),
          .updates = round_.updates(),
          .updates_wanted = round_.rules().clients_per_round,
          .tasks_out = round_.tasks_out(),
          .places_held = round_.places_held(),
          .population = last_seen_.size(),
          .wanted_clients = round_.rules().is_relayed ? CountDemand(now) : 0,
          .is_handing_out = IsHandingOut(),
          .waiting_clients = seekers_.size(),
          .waiting_for = is_gathering ? fmt::format("clients to gather for the draw: {} so far",
                                                    seekers_.size())
                                      : round_.WaitingFor(),
          .age = std::chrono::round<Milliseconds>(now - round_.started().value_or(now)),
          .overdue = round_.overdue(),
          .trouble = trouble_,
          .paused = paused_,
          .absences = round_.ready_to_fold() ? round_.absences() : std::vector<Absence>()};
}

size_t Lobby::CountDemand(Time now) {
  std::erase_if(sent_away_,
                [&](const auto& entry) { return now - entry.second > kTimeToComeBack; });
  const auto waiting = std::ranges::count_if(seekers_, [this](const auto& entry) {
    return IsWanted(entry.second) && !round_.HasUpdateOf(entry.second.client);
  });
  return sent_away_.size() + static_cast<size_t>(waiting);
}

std::vector<std::string> Lobby::Spooled(uint64_t version) {
  const std::lock_guard lock(mutex_);
  return version == version_ && !finished_ ? round_.Spooled() : std::vector<std::string>();
}

void Lobby::Abandon() {
  std::unique_lock lock(mutex_);
  round_.Close();
  tasks_.clear();
  AnswerAllThatCanBe();
  changed_.wait(lock, [this] { return round_.ready_to_fold(); });
  round_ = Round(RoundRules());
  admitted_at_.reset();
  is_drawing_ = finished_ = false;
}

void Lobby::Suspend() {
  std::unique_lock lock(mutex_);
  admitted_at_.reset();
  is_drawing_ = false;
  changed_.wait(lock, [this] { return !round_.is_storing(); });
}

void Lobby::Finish() {
  const std::lock_guard lock(mutex_);
  finished_ = true;
  tasks_.clear();
  trouble_.reset();
  changed_.notify_all();
  AnswerAllThatCanBe();
}

bool Lobby::EveryoneKnowsOfFinish() {
  const std::lock_guard lock(mutex_);
  return finished_ && last_seen_.empty();
}

void Lobby::Dismiss() {
  const std::lock_guard lock(mutex_);
  dismissed_ = true;
  AnswerAllThatCanBe();
}

void Lobby::DrawIfDue(Time now) {
  if (!admitted_at_ || is_drawing_) return;
  const RoundRules& rules = round_.rules();
  const auto wanted = [this] {
    return static_cast<size_t>(std::ranges::count_if(seekers_, [this](const auto& entry) {
      return IsWanted(entry.second) && !entry.second.abandoned.stop_requested();
    }));
  };
  is_drawing_ = (rules.min_waiting == 0 && !rules.wait) || round_.started() ||
                now >= *admitted_at_ + rules.wait.value_or(rules.timeout) ||
                (rules.min_waiting > 0 && wanted() >= rules.min_waiting);
}

bool Lobby::TryToAnswerSeeker(const Waiter& waiter, Time now) {
  if (finished_) {
    last_seen_.erase(waiter.client);
    waiter.reply({.kind = Kind::kFinished});
    return true;
  }
  if (IsHandingOut() && IsWanted(waiter) && !waiter.abandoned.stop_requested() &&
      round_.Offer(waiter.client, now)) {
    last_seen_[waiter.client] = now;
    waiter.reply({Kind::kTask, version_, round_.TimeLeft(now)});
    return true;
  }
  if (!TryToSendAway(waiter, now)) return false;
  if (round_.rules().is_relayed && IsWanted(waiter) && !waiter.abandoned.stop_requested() &&
      !round_.HasUpdateOf(waiter.client))
    sent_away_[waiter.client] = now;
  return true;
}

bool Lobby::TryToAnswerWatcher(const Waiter& waiter, Time now) {
  if (IsLive(waiter.version, waiter.client)) return TryToSendAway(waiter, now);
  waiter.reply({.kind = Kind::kCancelled});
  return true;
}

bool Lobby::TryToSendAway(const Waiter& waiter, Time now) {
  if (now < waiter.until && !dismissed_ && !waiter.abandoned.stop_requested()) return false;
  last_seen_[waiter.client] = now;
  waiter.reply({Kind::kAskAgain, version_, round_.TimeLeft(now)});
  return true;
}

void Lobby::AnswerAllThatCanBe() {
  const Time now = clock_();
  DrawIfDue(now);
  // An evaluation ends at its timeout even if no client takes such tasks.
  if (is_evaluation_ && is_drawing_ && !paused_) round_.Start(now);
  // So does a sampled round, whoever was drawn; but a job without clients spends no privacy.
  if (round_.rules().takes_all && IsHandingOut() && !seekers_.empty()) round_.Start(now);
  watchers_.remove_if([&](const Waiter& waiter) { return TryToAnswerWatcher(waiter, now); });
  std::erase_if(seekers_, [&](const auto& entry) { return TryToAnswerSeeker(entry.second, now); });
  if (round_.ready_to_fold() || dismissed_) changed_.notify_all();
}

}  // namespace fedpress
