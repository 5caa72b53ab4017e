#include "server/cluster/relay_desk.h"

#include <algorithm>
#include <span>

#include <spdlog/logger.h>

#include "compression/flatbuffer.h"
#include "core/errors.h"
#include "core/hash.h"
#include "core/report.h"
#include "core/text.h"
#include "server/aggregation/fold.h"
#include "server/cluster/claims.h"

namespace fedpress {
namespace {

// How long a relay keeps its share of a round's places, for clients that have yet to ask.
constexpr Milliseconds kReservationTime(1000);

}  // namespace

void Relayed::AddParticipantsTo(std::vector<Participant>& others) const {
  others.insert(others.end(), participants.begin(), participants.end());
  std::ranges::sort(others, {}, &Participant::name);
}

Manifest ManifestOfSums(const std::vector<TensorSlot>& tensors) {
  return ManifestWithUpload(tensors, NoCompression());
}

Result<std::string> RelayDesk::Sync(const std::string& name, ByteView bytes) {
  ASSIGN_OR_RETURN(const auto request, Parsed<schema::SyncRequestT>(bytes));
  std::vector<Participant> claims;
  for (const auto& claim : request.claims) {
    ASSIGN_OR_RETURN(claims.emplace_back(), FromClaim(*claim, config_));
  }
  if (const std::vector<uint64_t>& moved = request.traffic; moved.size() == 4)
    traffic_.Count({moved[0], moved[1], moved[2], moved[3]});

  const std::lock_guard lock(mutex_);
  schema::SyncResponseT response;
  response.generation = parking_.generation();
  if (request.settings_id != settings_.id)
    response.settings = std::make_unique<schema::SettingsT>(settings_);
  response.revocations_id = Hash64(revocations_);
  if (request.revocations_id != response.revocations_id) response.revocations = revocations_;
  response.head_version = head_.version;
  if (request.head_version != head_.version) response.head = ToJson(head_);
  response.version = version_;
  response.is_finished = is_finished_;
  if (request.instance == 0) return Serialized(response);

  const auto [entry, is_new] = relays_.try_emplace(request.instance, Relay{name});
  Relay& relay = entry->second;
  if (relay.name != name) return PermissionDenied("that instance is another relay's");
  if (is_new) log_.info("relay {} has joined", name);
  relay.heard_at = std::chrono::steady_clock::now();
  relay.population = request.population;
  relay.knows_of_finish = request.knows_of_finish;
  if (request.version != version_ || is_finished_) return Serialized(response);

  for (size_t next = relay.claims.size() - request.first_claim; next < claims.size(); ++next) {
    claims[next].relay = name;
    claims[next].task_round = round_;
    relay.claims.push_back(std::move(claims[next]));
  }
  SeatClaims(request.instance, relay);
  response.claims_known = static_cast<uint32_t>(relay.claims.size());
  response.quota = response.claims_known + Grant(request.instance, relay, request);
  if (assignment_ != 0 && assignment_ != request.assignment_id && relay.assigned_weight > 0) {
    const std::string token = tickets_.Issue(name, assignment_);
    response.assignment = std::make_unique<schema::AssignmentT>();
    response.assignment->id = assignment_;
    response.assignment->claims = relay.assigned;
    response.assignment->token.assign(token.begin(), token.end());
  }
  return Serialized(response);
}

// A client that has moved is seated with the relay that has heard from it last.
void RelayDesk::SeatClaims(uint64_t instance, Relay& relay) {
  for (; relay.claims_tried < relay.claims.size() && assignment_ == 0 && !is_collected_;
       ++relay.claims_tried) {
    const Participant& claim = relay.claims[relay.claims_tried];
    const std::optional<Round::Standing> standing =
        lobby_.Claim(version_, claim.name, claim.update_id);
    if (!standing || standing == Round::Standing::kUndecided) return;
    if (standing == Round::Standing::kProvisional)
      seats_[claim.name] = {instance, static_cast<uint32_t>(relay.claims_tried)};
  }
}

uint32_t RelayDesk::Grant(uint64_t instance, Relay& relay, const schema::SyncRequestT& request) {
  const size_t unseated =
      std::max<size_t>(request.updates, relay.claims_tried) - relay.claims_tried;
  Round::Loan loan{request.places_held + unseated, request.places_held + unseated + request.waiting,
                   request.tasks_out};
  const Time arrived_at = relay.arrived_at.value_or(relay.heard_at);
  if (relay.heard_at <
      arrived_at + kReservationTime + config_.round_rules.wait.value_or(Milliseconds(0))) {
    loan.most = std::max(loan.most, relay.reserved - std::min(relay.reserved, relay.claims_tried));
  }
  const std::optional<size_t> places = lobby_.Lend(version_, instance, loan);
  if (!places) return 0;
  relay.arrived_at = arrived_at;
  return static_cast<uint32_t>(*places -
                               std::min(*places, relay.claims.size() - relay.claims_tried));
}

Result<std::string> RelayDesk::Read(ByteView bytes) {
  constexpr uint64_t kMostBytes = 8 << 20;
  ASSIGN_OR_RETURN(const auto request, Parsed<schema::ReadRequestT>(bytes));
  std::unique_lock lock(mutex_);
  const std::vector<StoredFile> files = FilesForRelays(head_, store_.job());
  lock.unlock();
  if (std::ranges::count(files, request.path, &StoredFile::path) == 0)
    return Unavailable("the job has moved on from that file");
  ASSIGN_OR_RETURN(const File file, File::Open(config_.state_dir / request.path));
  ASSIGN_OR_RETURN(const uint64_t size, file.Size());
  std::string part(std::min(kMostBytes, size - std::min(size, request.offset)), '\0');
  RETURN_IF_ERROR(file.ReadAt(request.offset, std::as_writable_bytes(std::span(part))));
  return part;
}

Result<std::string> RelayDesk::Settle(ByteView bytes) {
  ASSIGN_OR_RETURN(auto settlement, Parsed<schema::SettlementT>(bytes));
  if (lobby_.Consider(settlement.version, "", 0))
    return Unavailable("the relay is behind its root");
  settlement.update_ids.clear();
  for (const std::string& name : std::exchange(settlement.names, {})) {
    ASSIGN_OR_RETURN(const std::optional<uint64_t> update_id,
                     store_.FindUpdate(settlement.version, name, 0));
    settlement.update_ids.push_back(update_id.value_or(0));
  }
  RETURN_IF_ERROR(store_.Confirm());
  return Serialized(settlement);
}

std::shared_ptr<const Manifest> RelayDesk::SumManifest(uint64_t assignment, uint64_t instance) {
  const std::lock_guard lock(mutex_);
  const auto relay = relays_.find(instance);
  return assignment == assignment_ && relay != relays_.end() && relay->second.assigned_weight > 0
             ? sum_manifest_
             : nullptr;
}

bool RelayDesk::AllKnowOfFinish() {
  const std::lock_guard lock(mutex_);
  return std::ranges::all_of(relays_,
                             [](const auto& entry) { return entry.second.knows_of_finish; });
}

size_t RelayDesk::count() {
  const std::lock_guard lock(mutex_);
  return relays_.size();
}

void RelayDesk::Reset(const ServedVersion& served, bool serves_patches, bool is_finished) {
  if (config_.tls.relays.empty()) return;
  sums_lobby_.Abandon();
  const std::lock_guard lock(mutex_);
  const Commit& head = store_.head();
  head_ = {.version = head.version,
           .record = {.round = head.record.round, .seconds = head.record.seconds},
           .job = head.job,
           .master = head.master,
           .chain = serves_patches ? head.chain : std::nullopt,
           .privacy = head.privacy};
  version_ = served.id();
  round_ = served.round();
  is_evaluation_ = served.is_evaluation();
  is_finished_ = is_finished;
  assignment_ = 0;
  is_collected_ = false;
  seats_.clear();
  for (auto& [instance, relay] : relays_) relay = {relay.name, relay.heard_at, relay.population};
  Reserve();
  parking_.WakeAll();
}

// In proportion to their clients, the root's own too, so that all have the same chance. The random
// offset gives a small relay its turn.
void RelayDesk::Reserve() {
  const RoundRules& rules = is_evaluation_ ? config_.evaluation.rules.value() : config_.round_rules;
  size_t population = lobby_.Tick(Milliseconds(0)).population;
  for (const auto& [instance, relay] : relays_) population += relay.population;
  if (population == 0) return;
  const size_t places = std::min(population, rules.clients_per_round + rules.extra_places);
  size_t remainder = Hash64(version_, 0) % population;
  for (auto& [instance, relay] : relays_) {
    remainder += places * relay.population;
    relay.reserved = lobby_.Reserve(version_, instance, remainder / population);
    remainder %= population;
  }
}

void RelayDesk::SetTrust(std::vector<std::string> authorities, std::string revocations) {
  const uint64_t id = Hash64(config_.document + Joined(authorities), store_.job().id);
  const std::lock_guard lock(mutex_);
  if (id == settings_.id && revocations == revocations_) return;
  settings_.id = id;
  settings_.document = config_.document;
  settings_.authorities = std::move(authorities);
  revocations_ = std::move(revocations);
  parking_.WakeAll();
}

void RelayDesk::Tick(const Lobby::Progress& progress) {
  if (config_.tls.relays.empty()) return;
  const Time now = std::chrono::steady_clock::now();
  const std::lock_guard lock(mutex_);
  DropSilent(now);
  for (auto& [instance, relay] : relays_) SeatClaims(instance, relay);
  if (std::exchange(was_handing_out_, progress.is_handing_out) != progress.is_handing_out)
    parking_.WakeAll();
  parking_.Tick(now);
}

void RelayDesk::DropSilent(Time now) {
  if (is_collected_ && !is_finished_) return;
  std::erase_if(relays_, [&](const auto& entry) {
    const auto& [instance, relay] = entry;
    if (now - relay.heard_at < config_.cluster.relay_timeout) return false;
    std::vector<std::string> names;
    for (const auto& [name, seat] : seats_) {
      if (seat.instance == instance) names.push_back(name);
    }
    log_.warn("relay {} has gone silent, with {} that their clients will send again", relay.name,
              Counted(names.size(), "update"));
    for (const std::string& name : names) seats_.erase(name);
    lobby_.Reserve(version_, instance, 0);
    lobby_.Withdraw(names);
    if (!names.empty()) assignment_ = 0;
    for (auto& [other, its] : relays_) its.claims_tried = 0;
    parking_.WakeAll();
    return true;
  });
}

// Returns how many sums are due.
Result<size_t> RelayDesk::Assign(Relayed& relayed) {
  const std::lock_guard lock(mutex_);
  if (!lobby_.Tick(Milliseconds(0)).ready_to_fold) return Unavailable("a relay has gone");
  for (auto& [instance, relay] : relays_) {
    relay.assigned.clear();
    relay.assigned_weight = 0;
  }
  for (const auto& [name, seat] : seats_) {
    Relay& relay = relays_.at(seat.instance);
    relay.assigned.push_back(seat.claim);
    const Participant& participant = relayed.participants.emplace_back(relay.claims[seat.claim]);
    relay.assigned_weight += is_evaluation_ ? 0 : WeightOf(participant, config_);
  }
  const auto due = static_cast<size_t>(std::ranges::count_if(
      relays_, [](const auto& entry) { return entry.second.assigned_weight > 0; }));
  is_collected_ = due == 0;
  if (due == 0) return due;

  if (sum_manifest_ == nullptr)
    sum_manifest_ = std::make_shared<const Manifest>(ManifestOfSums(store_.job().tensors));
  store_.DropSpool(SideVersion(version_));
  assignment_ = RandomId();
  sums_lobby_.Open({.version = assignment_,
                    .round = round_,
                    .rules = {.clients_per_round = due, .min_clients = due},
                    .spool = SideVersion(version_)});
  sums_lobby_.Admit();
  parking_.WakeAll();
  return due;
}

Result<Relayed> RelayDesk::Collect(const KeepWaiting& keep_waiting) {
  Relayed relayed;
  if (config_.tls.relays.empty()) return relayed;
  ASSIGN_OR_RETURN(const size_t due, Assign(relayed));
  if (due == 0) return relayed;

  // Only this thread changes the assignment.
  for (Lobby::Progress sums; assignment_ != 0 && !sums.ready_to_fold && keep_waiting();
       sums = sums_lobby_.Tick(Milliseconds(50))) {
    if (sums.trouble && store_.TryDisk(sums.trouble->bytes_needed).ok()) sums_lobby_.Admit();
  }
  sums_lobby_.Abandon();
  const std::lock_guard lock(mutex_);
  if (std::exchange(assignment_, 0) == 0)
    return Unavailable("a relay has gone before its sum was in");
  ASSIGN_OR_RETURN(const std::vector<Path> files, store_.SpooledFiles(SideVersion(version_)));
  ASSIGN_OR_RETURN(std::vector<SpooledUpdate> sums, OpenSpooledUpdates(files));
  if (sums.size() != due) return Unavailable("{} of {} sums are in", sums.size(), due);
  for (SpooledUpdate& sum : sums) {
    const double weight = relays_.at(sum.participant().update_id).assigned_weight;
    relayed.sums.emplace_back(std::move(sum), weight);
  }
  is_collected_ = true;
  return relayed;
}

}  // namespace fedpress
