#include "server/round/lobby.h"

#include <algorithm>

namespace fedpress {
namespace {

using Kind = Lobby::Answer::Kind;

// Between the end of one long poll and the next.
constexpr Milliseconds kPlaceInLineKept = std::chrono::seconds(10);

}  // namespace

void Lobby::AwaitTask(Poll poll) {
  const std::lock_guard lock(mutex_);
  const Time now = clock_();
  const Time until = now + poll.patience;
  Waiter waiter{std::move(poll), until};
  Presence& presence = seen_[waiter.client];
  if (!presence.in_line_since || now - presence.last_seen > kPlaceInLineKept)
    presence.in_line_since = now;
  presence.last_seen = now;
  waiter.since = *presence.in_line_since;
  if (TryToAnswerSeeker(waiter, now)) return;
  const auto is_ahead = [&](const Waiter& other) { return other.since <= waiter.since; };
  seekers_.insert(std::find_if(seekers_.rbegin(), seekers_.rend(), is_ahead).base(),
                  std::move(waiter));
}

void Lobby::AwaitCancellation(uint64_t version, Poll poll) {
  const std::lock_guard lock(mutex_);
  if (!IsCurrent(version)) return poll.reply({.kind = Kind::kCancelled});
  const Time now = clock_();
  const Time until = now + poll.patience;
  Waiter waiter{std::move(poll), until};
  round_.Renew(waiter.client, now);
  seen_[waiter.client].last_seen = now;
  if (!TryToAnswerWatcher(waiter, now)) watchers_.push_back(std::move(waiter));
}

bool Lobby::Renew(uint64_t version, const std::string& client) {
  const std::lock_guard lock(mutex_);
  if (!IsOpen(version)) return false;
  round_.Renew(client, clock_());
  return true;
}

void Lobby::Release(uint64_t version, const std::string& client) {
  const std::lock_guard lock(mutex_);
  if (!IsOpen(version)) return;
  round_.Release(client, clock_());
  AnswerAllThatCanBe();
}

std::optional<Round::Standing> Lobby::Standing(uint64_t version, const std::string& client,
                                               uint64_t update_id) const {
  if (!IsCurrent(version)) return std::nullopt;
  const Round::Standing standing = round_.StandingOf(client, update_id);
  return standing == Round::Standing::kWelcome && !admitting_ ? Round::Standing::kUndecided
                                                              : standing;
}

std::optional<Round::Standing> Lobby::StandingOf(uint64_t version, const std::string& client,
                                                 uint64_t update_id) {
  const std::lock_guard lock(mutex_);
  const auto standing = Standing(version, client, update_id);
  return standing == Round::Standing::kWelcome && trouble_ ? Round::Standing::kUndecided : standing;
}

std::optional<Round::Standing> Lobby::BeginStoring(uint64_t version, const std::string& client,
                                                   uint64_t update_id) {
  const std::lock_guard lock(mutex_);
  const auto standing = Standing(version, client, update_id);
  if (standing == Round::Standing::kWelcome) round_.BeginStoring(client);
  return standing;
}

void Lobby::EndStoring(const std::string& client, uint64_t update_id, bool stored) {
  const std::lock_guard lock(mutex_);
  if (stored) {
    round_.Accept(client, update_id, clock_());
    seen_[client].last_seen = clock_();
  } else {
    round_.AbortStoring(client);
  }
  if (round_.closed()) AnswerAllThatCanBe();
}

void Lobby::NoteAbsence(uint64_t version, Absence absence) {
  const std::lock_guard lock(mutex_);
  if (IsCurrent(version)) round_.NoteAbsence(std::move(absence));
}

void Lobby::Hold(uint64_t version, Trouble trouble) {
  const std::lock_guard lock(mutex_);
  if (IsCurrent(version)) trouble_ = std::move(trouble);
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

void Lobby::Open(uint64_t version, const std::map<std::string, uint64_t>& accepted) {
  const std::lock_guard lock(mutex_);
  version_ = version;
  round_ = Round(rules_);
  admitting_ = false;
  const Time now = clock_();
  const Milliseconds remembered = std::max<Milliseconds>(rules_.timeout, std::chrono::minutes(2));
  std::erase_if(seen_,
                [&](const auto& entry) { return now - entry.second.last_seen > remembered; });
  for (const auto& [client, update_id] : accepted) {
    round_.Accept(client, update_id, now);
    seen_[client].last_seen = now;
  }
}

void Lobby::Admit() {
  const std::lock_guard lock(mutex_);
  admitting_ = true;
  trouble_.reset();
  AnswerAllThatCanBe();
}

Lobby::Progress Lobby::Tick(Milliseconds patience) {
  std::unique_lock lock(mutex_);
  foldable_.wait_for(lock, patience, [this] { return round_.ready_to_fold() || dismissed_; });
  const Time now = clock_();
  round_.Tick(now);
  AnswerAllThatCanBe();
  return {.ready_to_fold = round_.ready_to_fold(),
          .updates = round_.updates(),
          .waiting_clients = seekers_.size(),
          .waiting_for = round_.WaitingFor(),
          .age = std::chrono::round<Milliseconds>(now - round_.started().value_or(now)),
          .overdue = round_.overdue(),
          .trouble = trouble_,
          .paused = paused_,
          .absences = round_.ready_to_fold() ? round_.absences() : std::vector<Absence>()};
}

void Lobby::Finish() {
  const std::lock_guard lock(mutex_);
  finished_ = true;
  version_ = 0;

  AnswerAllThatCanBe();
}

bool Lobby::EveryoneKnowsOfFinish() {
  const std::lock_guard lock(mutex_);
  return finished_ && seen_.empty();
}

void Lobby::Dismiss() {
  const std::lock_guard lock(mutex_);
  dismissed_ = true;
  AnswerAllThatCanBe();
}

bool Lobby::TryToAnswerSeeker(const Waiter& waiter, Time now) {
  if (finished_) {
    seen_.erase(waiter.client);
    waiter.reply({.kind = Kind::kFinished});
    return true;
  }
  if (admitting_ && !trouble_ && !paused_ && !dismissed_ && !waiter.abandoned.stop_requested() &&
      round_.Offer(waiter.client, now)) {
    seen_[waiter.client] = {.last_seen = now};
    waiter.reply({Kind::kTask, version_, round_.TimeLeft(now)});
    return true;
  }
  return TryToSendAway(waiter, now);
}

bool Lobby::TryToAnswerWatcher(const Waiter& waiter, Time now) {
  if (!round_.closed()) return TryToSendAway(waiter, now);
  waiter.reply({.kind = Kind::kCancelled});
  return true;
}

bool Lobby::TryToSendAway(const Waiter& waiter, Time now) {
  if (now < waiter.until && !dismissed_ && !waiter.abandoned.stop_requested()) return false;
  seen_[waiter.client].last_seen = now;
  waiter.reply({Kind::kAskAgain, version_, round_.TimeLeft(now)});
  return true;
}

void Lobby::AnswerAllThatCanBe() {
  const Time now = clock_();
  watchers_.remove_if([&](const Waiter& waiter) { return TryToAnswerWatcher(waiter, now); });
  seekers_.remove_if([&](const Waiter& waiter) { return TryToAnswerSeeker(waiter, now); });
  if (round_.ready_to_fold() || dismissed_) foldable_.notify_all();
}

}  // namespace fedpress
