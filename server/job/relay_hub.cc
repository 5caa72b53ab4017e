#include "server/job/relay_hub.h"

#include <algorithm>
#include <span>

#include <spdlog/logger.h>

#include "compression/flatbuffer.h"
#include "core/errors.h"
#include "core/hash.h"
#include "core/report.h"
#include "core/text.h"
#include "server/aggregation/fold.h"
#include "server/job/claims.h"

namespace fedpress {
namespace {

// How long a relay keeps its share of a round's places, for clients that have yet to ask.
constexpr Milliseconds kReservationTime(1000);

constexpr size_t kMostAtOnce = 32'768;  // Of rests, and of bars.

}  // namespace

Result<std::string> RelayHub::Sync(const std::string& name, ByteView bytes) {
  ASSIGN_OR_RETURN(const auto request, Parsed<schema::SyncRequestT>(bytes));
  std::vector<Participant> claims;
  for (const auto& claim : request.claims) {
    ASSIGN_OR_RETURN(claims.emplace_back(), FromClaim(*claim, config_));
  }
  if (const std::vector<uint64_t>& moved = request.traffic; moved.size() == 4)
    traffic_.Count({moved[0], moved[1], moved[2], moved[3]});

  const MutexLock lock(mutex_);
  schema::SyncResponseT response;
  response.generation = long_polls_.generation();
  if (request.settings_id != settings_.id)
    response.settings = std::make_unique<schema::SettingsT>(settings_);
  response.revocations_id = Hash64(revocations_);
  if (request.revocations_id != response.revocations_id) response.revocations = revocations_;
  response.head_version = round_->head.version;
  if (request.head_version != round_->head.version) response.head = ToJson(round_->head);
  response.version = round_->version;
  response.is_finished = round_->kind == OpenRound::Kind::kFinished;
  if (request.instance == 0) return Serialized(response);

  const auto [entry, is_new] = relays_.try_emplace(request.instance, Relay{name});
  Relay& relay = entry->second;
  if (relay.name != name) return PermissionDenied("that instance is another relay's");
  if (is_new) log_.info("relay {} has joined", name);
  relay.heard_at = clock_.Now();
  relay.population = request.population;
  relay.sleepers = request.sleepers;
  relay.knows_of_finish = request.knows_of_finish;
  response.population_elsewhere = own_population_ + PopulationOfRelays() - relay.population;
  response.round_ms = static_cast<uint64_t>(own_fleet_.round.count());
  response.rests = RestsFor(request);
  response.bars = BarsFor(request);
  if (request.version != round_->version || round_->kind == OpenRound::Kind::kFinished)
    return Serialized(response);

  relay.recent_claims = std::max(claims.size(), relay.recent_claims / 2);
  for (size_t next = relay.claims.size() - request.first_claim; next < claims.size(); ++next) {
    claims[next].relay = name;
    claims[next].task_round = round_->number;
    relay.claims.push_back(std::move(claims[next]));
  }
  SeatClaims(request.instance, relay);
  response.claims_known = static_cast<uint32_t>(relay.claims.size());
  response.quota = response.claims_known + Grant(request.instance, relay, request);
  if (assignment_ != 0 && assignment_ != request.assignment_id && relay.assigned_weight > 0) {
    const std::string token = tokens_.Issue(name, assignment_);
    response.assignment = std::make_unique<schema::AssignmentT>();
    response.assignment->id = assignment_;
    response.assignment->claims = relay.assigned;
    response.assignment->token.assign(token.begin(), token.end());
  }
  return Serialized(response);
}

std::unique_ptr<schema::RestsT> RelayHub::RestsFor(const schema::SyncRequestT& request) const {
  if (config_.round_rules.min_gap.count() == 0) return nullptr;
  const Rests::Batch batch =
      scheduler_.RestsFrom(request.rests_id == rests_id_ ? request.next_rest : 0, kMostAtOnce);
  auto rests = std::make_unique<schema::RestsT>();
  rests->id = rests_id_;
  rests->next = batch.next;
  rests->has_more = !batch.is_last;
  const Time now = clock_.Now();
  for (const auto& [device, until] : batch.rests) {
    rests->clients.push_back(device);
    rests->left_ms.push_back(std::chrono::ceil<Milliseconds>(std::max(until, now) - now).count());
  }
  return rests;
}

std::unique_ptr<schema::BarsT> RelayHub::BarsFor(const schema::SyncRequestT& request) const {
  if (!config_.participation.IsOn()) return nullptr;
  const Bars::Batch batch = scheduler_.BarsFrom(request.bars_id, request.next_bar, kMostAtOnce);
  auto bars = std::make_unique<schema::BarsT>();
  bars->id = batch.list_id;
  bars->next = batch.next;
  bars->has_more = !batch.is_last;
  for (const auto& [device, first_round] : batch.bars) {
    bars->clients.push_back(device);
    bars->first_rounds.push_back(first_round);
  }
  return bars;
}

size_t RelayHub::PopulationOfRelays() const {
  size_t population = 0;
  for (const auto& [instance, relay] : relays_) population += relay.population;
  return population;
}

// A client that has moved is seated with the relay that has heard from it last.
void RelayHub::SeatClaims(uint64_t instance, Relay& relay) {
  for (; relay.claims_tried < relay.claims.size() && assignment_ == 0 && !is_collected_;
       ++relay.claims_tried) {
    const Participant& claim = relay.claims[relay.claims_tried];
    const std::optional<Round::Disposition> disposition =
        scheduler_.Claim(round_->version, claim.name, claim.update_id);
    if (!disposition || disposition == Round::Disposition::kUndecided) return;
    if (disposition == Round::Disposition::kProvisional)
      seats_[claim.name] = {instance, static_cast<uint32_t>(relay.claims_tried)};
  }
}

uint32_t RelayHub::Grant(uint64_t instance, Relay& relay, const schema::SyncRequestT& request) {
  const size_t unseated =
      std::max<size_t>(request.updates, relay.claims_tried) - relay.claims_tried;
  Round::Loan loan{request.places_held + unseated, request.places_held + unseated + request.waiting,
                   request.tasks_out};
  const Time arrived_at = relay.arrived_at.value_or(relay.heard_at);
  const Time::duration age =
      relay.heard_at - arrived_at - config_.round_rules.wait.value_or(Milliseconds(0));
  const size_t reserved = relay.reserved - std::min(relay.reserved, relay.claims_tried);
  // Sleepers come one by one, so each server that has some needs longer to fill its share.
  const bool is_filling = age < own_fleet_.hold;
  if (age < kReservationTime || (is_filling && relay.sleepers > 0))
    loan.most = std::max(loan.most, reserved);
  if (is_filling && own_fleet_.sleeping > 0) loan.most = std::min(loan.most, reserved);
  // Otherwise each client that comes later would cost a call to the root, and wait for it. Sleepers
  // are called for the places, so they get none ahead.
  if (relay.sleepers + own_fleet_.sleeping == 0) loan.ahead = 2 * relay.recent_claims;
  const std::optional<size_t> places = scheduler_.Lend(round_->version, instance, loan);
  if (!places) return 0;
  relay.arrived_at = arrived_at;
  return static_cast<uint32_t>(*places -
                               std::min(*places, relay.claims.size() - relay.claims_tried));
}

Result<std::string> RelayHub::Read(ByteView bytes) {
  constexpr uint64_t kMostBytes = 8 << 20;
  ASSIGN_OR_RETURN(const auto request, Parsed<schema::ReadRequestT>(bytes));
  MutexLock lock(mutex_);
  const std::vector<StoredFile> files = FilesForRelays(round_->head, store_.job());
  lock.Unlock();
  if (std::ranges::count(files, request.path, &StoredFile::path) == 0)
    return Unavailable("the job has moved on from that file");
  ASSIGN_OR_RETURN(const File file, File::Open(config_.state_dir / request.path));
  ASSIGN_OR_RETURN(const uint64_t size, file.Size());
  std::string part(std::min(kMostBytes, size - std::min(size, request.offset)), '\0');
  RETURN_IF_ERROR(file.ReadAt(request.offset, std::as_writable_bytes(std::span(part))));
  return part;
}

Result<std::string> RelayHub::Settle(ByteView bytes) {
  ASSIGN_OR_RETURN(auto settlement, Parsed<schema::SettlementT>(bytes));
  if (scheduler_.Consider(settlement.version, "", 0))
    return Unavailable("the relay is behind its root");
  settlement.update_ids.clear();
  for (const std::string& name : std::exchange(settlement.names, {})) {
    ASSIGN_OR_RETURN(const std::optional<uint64_t> update_id,
                     store_.FindUpdate(settlement.version, name, 0));
    settlement.update_ids.push_back(update_id.value_or(0));
  }
  return Serialized(settlement);
}

std::shared_ptr<const Manifest> RelayHub::SumManifest(uint64_t assignment, uint64_t instance) {
  const MutexLock lock(mutex_);
  const auto relay = relays_.find(instance);
  return assignment == assignment_ && relay != relays_.end() && relay->second.assigned_weight > 0
             ? sum_manifest_
             : nullptr;
}

bool RelayHub::AllKnowOfFinish() {
  const MutexLock lock(mutex_);
  return std::ranges::all_of(relays_,
                             [](const auto& entry) { return entry.second.knows_of_finish; });
}

size_t RelayHub::count() {
  const MutexLock lock(mutex_);
  return relays_.size();
}

void RelayHub::Reset(std::shared_ptr<const OpenRound> round) {
  if (!is_in_use()) return;
  sums_scheduler_.Abandon();
  const MutexLock lock(mutex_);
  round_ = std::move(round);
  assignment_ = 0;
  is_collected_ = false;
  seats_.clear();
  for (auto& [instance, relay] : relays_)
    relay = {relay.name, relay.heard_at, relay.population, relay.sleepers};
  Reserve();
  long_polls_.WakeAll();
}

// Shares the round's places out among the relays and the root, in proportion to their clients, so
// that all clients have the same chance. The random offset gives a small relay its turn.
void RelayHub::Reserve() {
  const RoundRules& rules = round_->rules;
  const size_t population = scheduler_.Tick().population + PopulationOfRelays();
  if (population == 0) return;
  const size_t places = std::min(population, rules.clients_per_round + rules.extra_places);
  size_t remainder = Hash64(round_->version, 0) % population;
  for (auto& [instance, relay] : relays_) {
    remainder += places * relay.population;
    relay.reserved = scheduler_.Reserve(round_->version, instance, remainder / population);
    remainder %= population;
  }
}

void RelayHub::SetTrust(std::vector<std::string> authorities, std::string revocations) {
  const uint64_t id = Hash64(config_.document + Joined(authorities), store_.job().id);
  const MutexLock lock(mutex_);
  if (id == settings_.id && revocations == revocations_) return;
  settings_.id = id;
  settings_.document = config_.document;
  settings_.authorities = std::move(authorities);
  revocations_ = std::move(revocations);
  long_polls_.WakeAll();
}

void RelayHub::Tick(const Scheduler::Progress& progress) {
  if (!is_in_use()) return;
  const Time now = clock_.Now();
  const MutexLock lock(mutex_);
  DropSilent(now);
  own_population_ = progress.population;
  own_fleet_ = progress.fleet;
  scheduler_.SetElsewhere(PopulationOfRelays());
  for (auto& [instance, relay] : relays_) SeatClaims(instance, relay);
  if (std::exchange(was_handing_out_, progress.is_handing_out) != progress.is_handing_out)
    long_polls_.WakeAll();
  long_polls_.Tick(now);
}

void RelayHub::DropSilent(Time now) {
  if (is_collected_ && round_->kind != OpenRound::Kind::kFinished) return;
  std::erase_if(relays_, [&](const auto& entry) FEDPRESS_REQUIRES(mutex_) {
    const auto& [instance, relay] = entry;
    if (now - relay.heard_at < config_.cluster.relay_timeout) return false;
    std::vector<std::string> names;
    for (const auto& [name, seat] : seats_) {
      if (seat.instance == instance) names.push_back(name);
    }
    log_.warn("relay {} has gone silent, with {} that their clients will send again", relay.name,
              Counted(names.size(), "update"));
    for (const std::string& name : names) seats_.erase(name);
    scheduler_.Reserve(round_->version, instance, 0);
    scheduler_.Withdraw(names);
    if (!names.empty()) assignment_ = 0;
    for (auto& [other, its] : relays_) its.claims_tried = 0;
    long_polls_.WakeAll();
    return true;
  });
}

// Returns how many sums are due.
Result<size_t> RelayHub::Assign(Relayed& relayed) {
  const MutexLock lock(mutex_);
  if (!scheduler_.Tick().ready_to_fold) return Unavailable("a relay has gone");
  for (auto& [instance, relay] : relays_) {
    relay.assigned.clear();
    relay.assigned_weight = 0;
  }
  for (const auto& [name, seat] : seats_) {
    Relay& relay = relays_.at(seat.instance);
    relay.assigned.push_back(seat.claim);
    const Participant& participant = relayed.participants.emplace_back(relay.claims[seat.claim]);
    relay.assigned_weight +=
        round_->is_evaluation() ? 0 : WeightOf(participant, config_.aggregation);
  }
  const auto due = static_cast<size_t>(std::ranges::count_if(
      relays_, [](const auto& entry) { return entry.second.assigned_weight > 0; }));
  is_collected_ = due == 0;
  if (due == 0) return due;

  if (sum_manifest_ == nullptr)
    sum_manifest_ =
        std::make_shared<const Manifest>(ManifestWithUpload(store_.job().tensors, NoCompression()));
  store_.DropSpool(SideVersion(round_->version));
  assignment_ = RandomId();
  sums_scheduler_.Open({.version = assignment_,
                        .round = round_->number,
                        .rules = {.clients_per_round = due, .min_clients = due},
                        .spool = SideVersion(round_->version)});
  sums_scheduler_.Admit();
  long_polls_.WakeAll();
  return due;
}

Result<Relayed> RelayHub::Collect(const KeepWaiting& keep_waiting) {
  Relayed relayed;
  if (!is_in_use()) return relayed;
  ASSIGN_OR_RETURN(const size_t due, Assign(relayed));
  if (due == 0) return relayed;

  const auto is_assigned = [this] {
    const MutexLock lock(mutex_);
    return assignment_ != 0;
  };
  for (; keep_waiting("the relays' sums") && is_assigned(); clock_.Sleep(kTick)) {
    const Scheduler::Progress sums = sums_scheduler_.Tick();
    if (sums.ready_to_fold) break;
    if (sums.trouble && store_.TryDisk(sums.trouble->bytes_needed).ok()) sums_scheduler_.Admit();
  }
  sums_scheduler_.Abandon();
  const MutexLock lock(mutex_);
  if (std::exchange(assignment_, 0) == 0)
    return Unavailable("a relay has gone before its sum was in");
  ASSIGN_OR_RETURN(std::vector<SpooledUpdate> sums, store_.OpenSpool(SideVersion(round_->version)));
  if (sums.size() != due) return Unavailable("{} of {} sums are in", sums.size(), due);
  for (SpooledUpdate& sum : sums) {
    const double weight = relays_.at(sum.participant().update_id).assigned_weight;
    relayed.sums.emplace_back(std::move(sum), weight);
  }
  is_collected_ = true;
  return relayed;
}

}  // namespace fedpress
