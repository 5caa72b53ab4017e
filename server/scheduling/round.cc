#include "server/scheduling/round.h"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

namespace fedpress {
namespace {

std::string Count(size_t count, std::string_view one, std::string_view many) {
  return fmt::format("{} {}", count, count == 1 ? one : many);
}

}  // namespace

void Round::Continue(const Round& previous, Time now) {
  leases_ = previous.leases_;
  displaced_ = previous.displaced_;
  if (tasks_out() > 0) Start(now);
}

size_t Round::free_places() const {
  if (rules_.takes_all) return SIZE_MAX;
  const size_t places = rules_.is_relayed ? quota_ : rules_.Places();
  size_t taken = leases_.size() + (rules_.IsAsynchronous() ? 0 : accepted_.size());
  for (const auto& [relay, loan] : loans_) taken += loan.most;
  return places - std::min(places, taken);
}

size_t Round::tasks_out() const {
  size_t tasks = leases_.size() + displaced_.size();
  for (const auto& [relay, loan] : loans_) tasks += loan.tasks_out;
  return tasks;
}

size_t Round::Lend(uint64_t relay, Loan loan, Time now) {
  loans_.erase(relay);
  const size_t free = closed_ ? 0 : free_places();
  loan.most = std::max(loan.least, std::min(loan.most, free));
  loan.most += std::min(loan.ahead, (free - std::min(free, loan.most)) / 4);
  if (loan.tasks_out > 0) Start(now);
  if (loan.most > 0) loans_[relay] = loan;
  return loan.most;
}

void Round::AcceptProvisionally(const std::string& client, uint64_t update_id, Time now) {
  provisional_.insert(client);
  Accept(client, update_id, now);
}

void Round::Withdraw(const std::string& client) {
  if (provisional_.erase(client) == 0) return;
  accepted_.erase(client);
  closed_ = false;
  CloseIfDue(Time::min());
}

bool Round::LetGo(const std::string& client) {
  if (closed_ || accepted_.erase(client) == 0) return false;
  absences_[client] = {client, "gave back", "the round did not fill"};
  return true;
}

bool Round::Offer(const std::string& client, Time now) {
  if (closed_ || accepted_.contains(client) || storing_.contains(client)) return false;
  if (const auto rest = resting_.find(client); rest != resting_.end() && now < rest->second) {
    return false;
  }
  if (!leases_.contains(client) && !has_free_place()) return false;
  resting_.erase(client);
  displaced_.erase(client);
  if (const auto earlier = absences_.find(client);
      earlier != absences_.end() && earlier->second.reason.empty())
    absences_.erase(earlier);
  Renew(client, now);
  return true;
}

void Round::Renew(const std::string& client, Time now) {
  if (EndsItsTasks() || accepted_.contains(client) || resting_.contains(client)) return;
  Start(now);
  (displaced_.contains(client) ? displaced_ : leases_)[client] = now + rules_.lease;
  if (!rules_.IsAsynchronous()) absences_.try_emplace(client, Absence{client, "late"});
}

void Round::Release(const std::string& client, Time now) {
  if (EndsItsTasks() || accepted_.contains(client)) return;
  leases_.erase(client);
  displaced_.erase(client);
  if (Absence& absence = absences_[client]; absence.reason.empty()) absence = {client, "gave back"};
  resting_[client] = now + kRestAfterRelease;
}

Round::Disposition Round::DispositionOf(const std::string& client, uint64_t update_id) const {
  if (const auto found = accepted_.find(client); found != accepted_.end()) {
    if (found->second != update_id) return Disposition::kDuplicate;
    return IsProvisional(client) ? Disposition::kProvisional : Disposition::kAccepted;
  }
  if (storing_.contains(client)) return Disposition::kUndecided;
  if (closed_) return Disposition::kTooLate;
  return rules_.takes_all || rules_.is_relayed ||
                 accepted_.size() + storing_.size() < rules_.clients_per_round
             ? Disposition::kWanted
             : Disposition::kUndecided;
}

void Round::Accept(const std::string& client, uint64_t update_id, Time now) {
  Start(now);
  storing_.erase(client);
  leases_.erase(client);
  displaced_.erase(client);
  absences_.erase(client);
  accepted_.emplace(client, update_id);
  if (rules_.grace && accepted_.size() == rules_.min_clients) grace_ends_ = now + *rules_.grace;
  CloseIfDue(now);
}

std::vector<std::string> Round::Spooled() const {
  std::vector<std::string> clients;
  for (const auto& [client, update_id] : accepted_) {
    if (!provisional_.contains(client)) clients.push_back(client);
  }
  return clients;
}

void Round::NoteAbsence(Absence absence) {
  if (accepted_.contains(absence.name)) return;
  Absence& entry = absences_[absence.name];
  entry = std::move(absence);
}

std::vector<Absence> Round::absences() const {
  std::vector<Absence> list;
  list.reserve(absences_.size());
  for (const auto& [name, absence] : absences_) list.push_back(absence);
  return list;
}

void Round::Tick(Time now) {
  const auto has_lapsed = [now](const auto& lease) { return lease.second <= now; };
  std::erase_if(leases_, has_lapsed);
  std::erase_if(displaced_, has_lapsed);
  if (!closed_ && now >= deadline_) {
    // An app can hang while its SDK keeps renewing, so the deadline frees every place.
    overdue_ = true;
    displaced_.merge(leases_);
    deadline_ = now + rules_.timeout;
  }
  CloseIfDue(now);
}

Milliseconds Round::TimeLeft(Time now) const {
  if (EndsItsTasks()) return Milliseconds(0);
  if (!started_ || rules_.IsAsynchronous()) return rules_.timeout;
  const Time end = std::max(now, std::min(deadline_, grace_ends_));
  return std::chrono::ceil<Milliseconds>(end - now);
}

std::string Round::WaitingFor() const {
  if (closed_) return "the updates to be averaged and stored";
  if (rules_.takes_all)
    return fmt::format("round_timeout: {} in, {} training",
                       Count(accepted_.size(), "update is", "updates are"),
                       Count(tasks_out(), "client is", "clients are"));
  const size_t goal = overdue_ ? rules_.min_clients : rules_.clients_per_round;
  return fmt::format("{}{}: {} training, {} free",
                     Count(goal - std::min(goal, accepted_.size()), "more update", "more updates"),
                     overdue_ ? " to reach min_clients, past round_timeout" : "",
                     Count(tasks_out(), "client is", "clients are"),
                     Count(free_places(), "place is", "places are"));
}

void Round::Start(Time now) {
  if (started_) return;
  started_ = now;
  deadline_ = now + rules_.timeout;
}

void Round::Restart(Time now) {
  if (std::exchange(started_, std::nullopt)) Start(now);
}

void Round::CloseAt(size_t updates, Time now) {
  closes_at_ = updates;
  CloseIfDue(now);
}

void Round::CloseIfDue(Time now) {
  closed_ = closed_ || accepted_.size() >= closes_at_;
  if (rules_.is_relayed) return;
  if (rules_.takes_all) {
    closed_ = closed_ || overdue_;
    return;
  }
  const bool may_close = accepted_.size() >= rules_.min_clients && (overdue_ || now >= grace_ends_);
  closed_ = closed_ || may_close || accepted_.size() >= rules_.clients_per_round;
}

}  // namespace fedpress
