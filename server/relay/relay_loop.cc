#include "server/relay/relay_loop.h"

#include <algorithm>
#include <chrono>
#include <set>
#include <span>

#include <spdlog/logger.h>

#include "core/errors.h"
#include "core/hash.h"
#include "core/pause.h"
#include "core/text.h"
#include "server/job/claims.h"
#include "server/relay/partial_sum.h"

namespace fedpress {
namespace {

constexpr Milliseconds kReportTick(20);
constexpr Milliseconds kBatchingTime(500);
constexpr size_t kMostClaimBytes = 512 << 10;
constexpr size_t kMostNamesAtOnce = 8000;

// As when the relay has been revoked.
bool IsRefusal(const Status& status) {
  return status.code() == StatusCode::kUnauthenticated ||
         status.code() == StatusCode::kPermissionDenied;
}

Milliseconds PauseAfter(const Status& failure) {
  return Milliseconds(IsRefusal(failure) ? 10'000 : 200);
}

}  // namespace

Status RelayLoop::Recover() {
  const schema::SyncResponseT& first = start_.first;
  const Position wanted{first.head_version, first.version, first.is_finished};
  MutexLock lock(mutex_);
  wanted_ = wanted;
  wanted_head_ = first.head;
  revocations_id_ = first.revocations_id;
  answered_at_ = clock_.Now();
  instance_ = RandomId();
  lock.Unlock();
  pacing_.Start();
  return Open(wanted);
}

std::vector<RoundDriver::Loop> RelayLoop::Loops(const std::string& /*address*/) {
  const auto has_news = [this]() FEDPRESS_REQUIRES(mutex_) { return has_news_; };
  const auto has_work = [this]() FEDPRESS_REQUIRES(mutex_) { return HasWork(); };
  return {
      [=, this](const auto& stop) { Repeat(&RelayLoop::ReportIfDue, kReportTick, has_news, stop); },
      [this](const auto& stop) { Listen(stop); },
      [=, this](const auto& stop) {
        Repeat(&RelayLoop::WorkIfDue, std::chrono::minutes(1), has_work, stop);
      }};
}

void RelayLoop::Repeat(Milliseconds (RelayLoop::*turn)(const std::stop_token&),
                       Milliseconds longest_wait, const std::function<bool()>& has_work,
                       const std::stop_token& stop) {
  const std::stop_callback on_stop(stop, [this] {
    const MutexLock lock(mutex_);
    changed_.notify_all();
  });
  while (!stop.stop_requested()) {
    if (const Milliseconds pause = (this->*turn)(stop); pause.count() > 0) Pause(pause, stop);
    MutexLock lock(mutex_);
    lock.Await(changed_, longest_wait, [&] { return stop.stop_requested() || has_work(); });
  }
}

LiveStatus RelayLoop::status() const {
  const MutexLock lock(mutex_);
  return status_;
}

Status RelayLoop::CheckServing() const {
  const MutexLock lock(mutex_);
  if (IsRefusal(root_trouble_))
    return Unavailable("the root refuses the relay: {}", root_trouble_.message());
  if (!revocations_trouble_.ok()) {
    return Unavailable("the relay cannot store the root's revocations: {}",
                       revocations_trouble_.message());
  }
  if (open_.is_finished || clock_.Now() - answered_at_ < config_.cluster.relay_timeout) return {};
  return Unavailable("the relay cannot reach its root: {}", root_trouble_.message());
}

void RelayLoop::NoteStored(uint64_t version, const Participant& from) {
  const MutexLock lock(mutex_);
  if (version == open_.version) claims_.push_back(from);
}

Result<std::optional<uint64_t>> RelayLoop::FindUpdate(uint64_t version, const std::string& client) {
  MutexLock lock(mutex_);
  const auto found = settled_.find(client);
  std::vector<uint64_t> ids;
  if (version == settled_version_ && found != settled_.end()) ids.push_back(found->second);
  lock.Unlock();
  if (ids.empty()) {
    ASSIGN_OR_RETURN(ids, start_.root.Settle(version, {client}, {}));
  }
  return ids[0] != 0 ? std::optional(ids[0]) : std::nullopt;
}

Milliseconds RelayLoop::ReportIfDue(const std::stop_token& stop) {
  const Scheduler::Progress progress = scheduler_.Tick();
  if (progress.trouble && store_.TryDisk(progress.trouble->bytes_needed).ok()) scheduler_.Admit();
  pacing_.SaveIfDue(progress.fleet);
  const Time now = clock_.Now();
  MutexLock lock(mutex_);
  status_.updates = progress.updates;
  if (!IsReportDue(progress, std::chrono::floor<Milliseconds>(now - reported_at_))) return {};
  reported_at_ = now;
  has_news_ = false;
  waiting_reported_ = progress.wanted_clients;
  const schema::SyncRequestT request = MakeRequest(progress);
  lock.Unlock();

  Result<schema::SyncResponseT> response = start_.root.Sync(request, stop);
  const Status trouble = response.status();
  lock.Relock();
  const Status before = std::exchange(root_trouble_, trouble);
  if (response.ok()) Take(request, *std::move(response));
  has_news_ = has_news_ || !trouble.ok();
  lock.Unlock();

  if (before.code() != trouble.code() && !stop.stop_requested()) {
    trouble.ok()
        ? telemetry_.log().info("the root answers again")
        : telemetry_.log().warn("the root {}: {}",
                                IsRefusal(trouble) ? "refuses this relay" : "does not answer",
                                Quoted(trouble.message()));
  }
  return trouble.ok() ? Milliseconds(0) : PauseAfter(trouble);
}

// The root hears at once of what holds its round up, and of the rest in batches.
bool RelayLoop::IsReportDue(const Scheduler::Progress& progress, Milliseconds since_last) const {
  const bool has_claims = claims_.size() > claims_known_ && open_ == wanted_;
  if (has_news_ || (has_claims && progress.tasks_out == 0 && since_last >= kReportTick))
    return true;
  if (progress.wanted_clients > waiting_reported_ && since_last >= 2 * kReportTick) return true;
  const Milliseconds heartbeat = config_.cluster.relay_timeout / 5;
  const bool has_idle_places = quota_ > claims_.size() + progress.places_held;
  return since_last >= (has_claims || has_idle_places || progress.wanted_clients > 0
                            ? std::min(kBatchingTime, heartbeat)
                            : heartbeat);
}

schema::SyncRequestT RelayLoop::MakeRequest(const Scheduler::Progress& progress) const {
  schema::SyncRequestT request;
  request.instance = instance_;
  request.settings_id = start_.first.settings->id;
  request.revocations_id = revocations_id_;
  request.head_version = wanted_.head_version;
  request.assignment_id = assignment_id_;
  request.version = open_.version;
  request.first_claim = static_cast<uint32_t>(claims_known_);
  for (size_t next = claims_known_, bytes = 0; next < claims_.size() && bytes < kMostClaimBytes;
       ++next) {
    request.claims.push_back(ToClaim(claims_[next]));
    bytes += 256 + 160 * claims_[next].report.metrics.size();
  }
  request.updates = static_cast<uint32_t>(claims_.size());
  request.places_held = static_cast<uint32_t>(progress.places_held);
  request.tasks_out = static_cast<uint32_t>(progress.tasks_out);
  request.waiting = static_cast<uint32_t>(progress.trouble ? 0 : progress.wanted_clients);
  request.population = static_cast<uint32_t>(progress.population);
  request.sleepers = static_cast<uint32_t>(progress.fleet.sleeping);
  request.rests_id = rests_id_;
  request.next_rest = next_rest_;
  request.bars_id = bars_id_;
  request.next_bar = next_bar_;
  const Traffic traffic = telemetry_.traffic().Read();
  request.traffic = {traffic.up, traffic.down, traffic.uncompressed_up, traffic.uncompressed_down};
  request.knows_of_finish = open_.is_finished;
  return request;
}

void RelayLoop::Take(const schema::SyncRequestT& request, schema::SyncResponseT response) {
  answered_at_ = clock_.Now();
  telemetry_.traffic().Deduct(
      {request.traffic[0], request.traffic[1], request.traffic[2], request.traffic[3]});
  if (response.settings != nullptr) {
    start_.is_outdated = true;
    return;
  }
  revocations_trouble_ = response.revocations_id != revocations_id_
                             ? WriteFile(config_.tls.revoked, response.revocations)
                             : Status();
  if (revocations_trouble_.ok()) revocations_id_ = response.revocations_id;
  wanted_ = {response.head_version, response.version, response.is_finished};
  if (!response.head.empty()) wanted_head_ = std::move(response.head);
  TakePacing(response);
  if (response.bars != nullptr) TakeBars(*response.bars);
  quota_ = 0;
  if (request.instance == instance_ && request.version == open_.version &&
      response.version == open_.version) {
    claims_known_ = std::min<size_t>(response.claims_known, claims_.size());
    quota_ = response.quota;
    scheduler_.SetQuota(open_.version, quota_);
    has_news_ = has_news_ || (claims_known_ < request.updates && !open_.is_finished);
    if (response.assignment != nullptr) {
      assignment_id_ = response.assignment->id;
      assignment_ = std::move(response.assignment);
    }
  }
  changed_.notify_all();
}

// The root turns down the update of a client that rests or is barred in any case. Its lists only
// spare such clients the work.
void RelayLoop::TakePacing(const schema::SyncResponseT& response) {
  const auto span = [](uint64_t ms) {
    constexpr Milliseconds kLongest = std::chrono::years(10);
    return Milliseconds(std::min<uint64_t>(ms, kLongest.count()));
  };
  if (response.round_ms > 0)
    scheduler_.SetElsewhere(response.population_elsewhere, span(response.round_ms));
  if (response.rests == nullptr) return;
  const schema::RestsT& news = *response.rests;
  std::vector<Rests::Rest> rests;
  for (size_t i = 0; i < std::min(news.clients.size(), news.left_ms.size()); ++i)
    rests.push_back({news.clients[i], answered_at_ + span(news.left_ms[i])});
  scheduler_.Rest(rests);
  rests_id_ = news.id;
  next_rest_ = news.next;
  has_news_ = has_news_ || news.has_more;
}

void RelayLoop::TakeBars(const schema::BarsT& news) {
  std::vector<Bars::Bar> bars;
  for (size_t i = 0; i < std::min(news.clients.size(), news.first_rounds.size()); ++i)
    bars.push_back({news.clients[i], news.first_rounds[i]});
  if (news.id != bars_id_ || !bars.empty()) scheduler_.Bar(news.id, bars);
  bars_id_ = news.id;
  next_bar_ = news.next;
  has_news_ = has_news_ || news.has_more;
}

void RelayLoop::Listen(const std::stop_token& stop) {
  for (uint64_t generation = 0; !stop.stop_requested();) {
    const Result<uint64_t> next = start_.root.Listen(generation, stop);
    if (!next.ok()) Pause(PauseAfter(next.status()), stop);
    if (!next.ok() || std::exchange(generation, *next) == *next) continue;
    const MutexLock lock(mutex_);
    has_news_ = true;
    changed_.notify_all();
  }
}

Milliseconds RelayLoop::WorkIfDue(const std::stop_token& stop) {
  MutexLock lock(mutex_);
  if (!HasWork()) return {};
  const bool follows = must_reopen_ || open_ != wanted_;
  const Position wanted = wanted_;
  const std::string head = wanted_head_;
  const std::unique_ptr<schema::AssignmentT> assignment = std::move(assignment_);
  lock.Unlock();

  const Status done = follows ? Follow(wanted, head, stop) : AddUp(*assignment, stop);
  lock.Relock();
  must_reopen_ = !done.ok();
  lock.Unlock();
  if (done.ok() || stop.stop_requested()) return {};
  if (std::exchange(last_failure_, done.message()) != done.message())
    telemetry_.log().warn("the relay is held up, and will try again: {}", done.message());
  return kBatchingTime;
}

Status RelayLoop::Follow(const Position& wanted, const std::string& head,
                         const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const Snapshot snapshot, start_.mirror.Fetch(head, start_.root, stop));
  MutexLock lock(mutex_);
  const uint64_t version = open_.version;
  // The new commit may be a rollback, which takes back what the root had counted.
  if (wanted.head_version != open_.head_version) settled_.clear();
  lock.Unlock();
  if (wanted.version != version || wanted.is_finished) RETURN_IF_ERROR(SettleClaims(version, stop));
  RETURN_IF_ERROR(store_.Follow(snapshot));
  return Open(wanted);
}

// Asks the root which of the round's updates it has counted, before each client comes to ask.
Status RelayLoop::SettleClaims(uint64_t version, const std::stop_token& stop) {
  MutexLock lock(mutex_);
  std::vector<std::string> names;
  names.reserve(claims_.size());
  for (const Participant& claim : claims_) names.push_back(claim.name);
  lock.Unlock();
  std::map<std::string, uint64_t> settled;
  for (size_t first = 0; first < names.size(); first += kMostNamesAtOnce) {
    const auto batch =
        std::span(names).subspan(first, std::min(kMostNamesAtOnce, names.size() - first));
    ASSIGN_OR_RETURN(const std::vector<uint64_t> ids,
                     start_.root.Settle(version, {batch.begin(), batch.end()}, stop));
    for (size_t i = 0; i < ids.size(); ++i) settled[batch[i]] = ids[i];
  }
  if (settled.empty()) return {};
  const auto counted =
      std::ranges::count_if(settled, [](const auto& entry) { return entry.second != 0; });
  telemetry_.log().info("round {}: the root has counted {} of this relay's {}",
                        opener_.round()->number, counted, Counted(settled.size(), "update"));
  lock.Relock();
  settled_version_ = version;
  settled_ = std::move(settled);
  return {};
}

Status RelayLoop::Open(const Position& position) {
  // Until the new round is open, clients' tasks and receipts are those of the old.
  scheduler_.Suspend();
  opener_.LoadHead();
  const bool evaluates = position.version != position.head_version;
  RETURN_IF_ERROR(opener_.Open(position.is_finished ? OpenRound::Kind::kFinished
                               : evaluates          ? OpenRound::Kind::kEvaluation
                                                    : OpenRound::Kind::kTraining));
  ASSIGN_OR_RETURN(const std::vector<SpooledUpdate> updates, store_.OpenSpool(position.version));
  {
    const MutexLock lock(mutex_);
    // The root knows claims by their order, so those to the same version start over under a new
    // name.
    if (position.version == open_.version && !position.is_finished) instance_ = RandomId();
    open_ = position;
    claims_ = position.is_finished ? std::vector<Participant>() : ParticipantsOf(updates);
    claims_known_ = 0;
    has_news_ = true;
    status_ = {.committed = store_.head().record.round,
               .rounds = config_.rounds,
               .finished = position.is_finished,
               .epsilon = store_.head().privacy ? store_.head().privacy->epsilon : -1};
  }
  scheduler_.Admit();
  changed_.notify_all();
  return {};
}

Status RelayLoop::AddUp(const schema::AssignmentT& assignment, const std::stop_token& stop) {
  MutexLock lock(mutex_);
  std::set<std::string> clients;
  for (const uint32_t claim : assignment.claims) {
    if (claim >= claims_.size())
      return DataLoss("the root has assigned an update that was never claimed");
    clients.insert(claims_[claim].name);
  }
  PartialSum upload{{assignment.token.begin(), assignment.token.end()}, instance_};
  lock.Unlock();
  ASSIGN_OR_RETURN(const MappedModel sum,
                   AddUpUpdates(config_, store_, pool_, opener_.round()->version, clients));
  return SendPartialSum(sum, store_.job().tensors, std::move(upload), start_.root, stop);
}

}  // namespace fedpress
