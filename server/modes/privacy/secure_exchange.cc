#include "server/modes/privacy/secure_exchange.h"

#include <algorithm>
#include <ranges>
#include <string_view>
#include <utility>

#include "core/errors.h"
#include "core/hash.h"
#include "core/report.h"
#include "core/text.h"
#include "privacy/discrete_gaussian.h"
#include "privacy/exact_sums.h"
#include "privacy/noise_share.h"
#include "privacy/ring.h"
#include "privacy/rotation.h"
#include "server/config/simulation.h"
#include "server/modes/privacy/central_noise.h"
#include "server/modes/privacy/privacy_terms.h"
#include "server/storage/layout.h"

namespace fedpress {
namespace {

std::string_view WhatIsDueAt(SecureStep step) {
  if (step == SecureStep::SHARES) return "shares";
  if (step == SecureStep::SIZES) return "masked sizes";
  return step == SecureStep::UPDATE ? "masked updates" : "help with unmasking";
}

std::string WaitForStep(SecureStep step, size_t clients) {
  return fmt::format("{} from {} more of the secure round's clients", WhatIsDueAt(step), clients);
}

Milliseconds LongestWait(const JobConfig& config) {
  return std::max(config.round_rules.timeout, config.privacy.step_timeout);
}

// Of the noise that the ring must have room for, besides the updates.
double NoiseInRing(NoiseKind kind, double stddev, uint32_t cohort, double step) {
  if (kind == NoiseKind::kClient) return 0;
  if (kind == NoiseKind::kDistributed) return NoiseShare::MostInSum(stddev, cohort, step);
  return kind == NoiseKind::kFtrl ? CentralNoise::kMostGrowth * stddev : stddev;
}

SecureServer::Settings SettingsOfTraining(const JobConfig& config, const Store& store,
                                          uint32_t cohort) {
  const PrivacyConfig& privacy = config.privacy;
  const AggregationConfig& aggregation = config.aggregation;
  const std::vector<TensorSlot>& tensors = store.job().tensors;
  const bool by_examples = PrivacyTerms::For(config, std::nullopt).needs_examples;
  SecureServer::Settings settings{
      .attempt = RandomId(),
      .bits = privacy.bits,
      .weight_cap =
          static_cast<uint64_t>(by_examples ? aggregation.max_examples.value_or(INT64_MAX) : 1),
      .tensors = static_cast<size_t>(std::ranges::count_if(tensors, &TensorSlot::IsUploaded)),
      .tallies = Tallies::kCodes + SumWordCount(tensors),
      .range = privacy.range};
  if (!privacy.IsDifferential()) return settings;

  // Under differential privacy the grid must not depend on the updates.
  uint64_t elements = 0;
  for (const TensorSlot& slot : tensors) elements += slot.IsUploaded() ? slot.type.elements() : 0;
  const NoisePlan noise =
      privacy.Noise(store.head().privacy.value(), config.round_rules.clients_per_round);
  const auto levels = static_cast<double>(LevelsOf(privacy.bits));
  double range = RangeForNorm(noise.clip_norm, elements, privacy.bits);
  if (privacy.Has(NoiseKind::kDistributed))
    range = std::max(range, levels * noise.stddev / kLargestDiscreteDeviation);
  settings.range = range + (privacy.Has(NoiseKind::kClient) ? kDeviationsOfRoom * noise.stddev : 0);
  settings.rotation_span = Rotation::SpanFor(noise.clip_norm, range);
  settings.noise_stddev = NoiseInRing(privacy.noise, noise.stddev, cohort, range / levels);
  return settings;
}

std::set<std::string> Survivors(const SecureServer& attempt) {
  std::set<std::string> names;
  for (uint32_t position = 0; position < attempt.cohort(); ++position) {
    if (attempt.seat(position).is_alive) names.insert(attempt.seat(position).name);
  }
  return names;
}

// Nothing, if none was saved or it is damaged. A disk that fails for the moment is no ground for a
// new attempt, whose sum could be unmasked beside this one's.
Result<std::optional<SecureServer>> ReadAttempt(const Path& spool) {
  constexpr size_t kMostSavedBytes = 1 << 30;
  const Result<std::string> file = ReadFile(spool / kAttemptFile, kMostSavedBytes);
  if (file.status().code() == StatusCode::kIoError) return file.status();
  if (!file.ok() || file->size() <= sizeof(uint64_t)) return std::nullopt;
  const ByteView saved = AsBytes(*file).subspan(sizeof(uint64_t));
  if (Load<uint64_t>(AsBytes(*file)) != Hash64(saved)) return std::nullopt;
  Result<SecureServer> attempt = SecureServer::Restore(saved);
  return attempt.ok() ? std::optional(*std::move(attempt)) : std::nullopt;
}

}  // namespace

Result<SecureExchange::Response> SecureExchange::Exchange(const Request& request) {
  const Participant& from = request.from;
  {
    const MutexLock lock(mutex_);
    if (attempt_ && request.version == purpose_.version) return Converse(request);
  }
  if (const auto placement = scheduler_.Consider(request.version, from.name, from.update_id)) {
    return request.step == SecureStep::KEYS ? Join(request, *placement) : Response(Again());
  }
  ASSIGN_OR_RETURN(const std::optional<uint64_t> counted,
                   store_.FindUpdate(request.version, from.name, 0));
  return VerdictFromHistory(counted, from.update_id);
}

Result<SecureExchange::Response> SecureExchange::Converse(const Request& request) {
  const std::optional<uint32_t> position = attempt_->PositionOf(request.from.name);
  if (!position) return is_over_ ? Response(Wait{long_polls_.generation()}) : Verdict::kTooLate;
  // An app that has restarted has other keys, and can only wait for the outcome.
  const bool is_seated = request.step == SecureStep::KEYS
                             ? AsText(AsBytes(attempt_->seat(*position).keys)) == request.answer
                             : request.attempt == attempt_->id();
  if (is_over_ || !is_seated || !attempt_->Awaits(*position)) return Wait{long_polls_.generation()};
  if (request.step < attempt_->step())
    return Prompt{attempt_->Prompt(*position),
                  attempt_->step() == SecureStep::UPDATE ? attempt_->id() : 0};
  if (request.step == attempt_->step() && request.step != SecureStep::UPDATE) {
    RETURN_IF_ERROR(attempt_->Take(*position, AsBytes(request.answer)));
    if (attempt_->HasEnough()) clock_.Wake();
  }
  return Wait{long_polls_.generation()};
}

Result<SecureExchange::Response> SecureExchange::Join(const Request& request,
                                                      const Scheduler::Placement& placement) {
  using Disposition = Round::Disposition;
  const Participant& from = request.from;
  if (placement.disposition == Disposition::kTooLate) return Verdict::kTooLate;
  // The task is from a run with other settings, and its successor will ask for an open report.
  if (placement.is_evaluation && config_.privacy.smallest_evaluation == 0)
    return Verdict::kOutdated;
  RETURN_IF_ERROR(CheckReport(from.report));
  ASSIGN_OR_RETURN(const std::time_t expires,
                   SecureServer::CheckKeys(AsBytes(request.answer),
                                           {store_.job().id, request.version}, from.certificate));
  const auto now = scheduler_.BeginStoring(request.version, from.name, from.update_id);
  if (!now || now->disposition == Disposition::kTooLate) return Verdict::kTooLate;
  if (now->disposition == Disposition::kUndecided) return Unavailable("the round is not open yet");

  const MutexLock lock(mutex_);
  if (now->disposition == Disposition::kWanted)
    scheduler_.EndStoring(from.name, from.update_id, /*stored=*/true);
  if (attempt_) return Converse(request);
  auto& [member, since] =
      gathered_.try_emplace(from.name, Gathered{.since = clock_.Now()}).first->second;
  member = {from.name, request.answer, static_cast<uint64_t>(from.report.examples), expires};
  if (const auto names = std::views::keys(from.report.metrics); request.offers_report)
    member.metrics.emplace(names.begin(), names.end());
  if (request.has_other_jobs && clock_.Now() >= since + config_.round_rules.timeout &&
      scheduler_.LetGo(request.version, from.name)) {
    gathered_.erase(from.name);
    return Verdict::kLetGo;
  }
  return Wait{long_polls_.generation()};
}

std::optional<SecureExchange::MaskedTarget> SecureExchange::TargetOf(uint64_t attempt) {
  const MutexLock lock(mutex_);
  if (!attempt_ || attempt_->id() != attempt || masked_manifest_ == nullptr) return std::nullopt;
  return MaskedTarget{{&masked_scheduler_, masked_manifest_, !purpose_.is_evaluation},
                      attempt_->tallies()};
}

Status SecureExchange::Configure(Scheduler::Opening& opening) {
  next_ = {opening.version, opening.round, opening.is_evaluation};
  // A led client runs only when it is drawn, so none would answer an earlier run's attempt.
  const Simulation* simulation = config_.hooks.simulation.get();
  const bool is_led = simulation != nullptr && simulation->kind == Simulation::Kind::kLed;
  std::optional<SecureServer> saved;
  if (opening.version != opened_version_ && !is_led) {
    ASSIGN_OR_RETURN(saved, ReadAttempt(store_.SpoolFolder(SideVersion(opening.version))));
  }
  opening.is_closed = has_resumed_ = saved.has_value();
  if (saved) Reset(std::move(saved));
  return {};
}

// The scheduler has its new round by now, so the last attempt's clients learn whether theirs goes
// on.
void SecureExchange::OnOpened() {
  opened_version_ = next_.version;
  if (!std::exchange(has_resumed_, false)) Reset(std::nullopt);
}

void SecureExchange::Reset(std::optional<SecureServer> attempt) {
  masked_scheduler_.Abandon();
  outcome_.reset();
  exposed_ = attempt ? Survivors(*attempt) : std::set<std::string>();
  const MutexLock lock(mutex_);
  purpose_ = next_;
  gathered_.clear();
  attempt_ = std::move(attempt);
  masked_manifest_.reset();
  is_over_ = false;
  if (!attempt_) store_.DropSpool(SideVersion(purpose_.version));
  long_polls_.WakeAll();
}

size_t SecureExchange::cohort() const {
  const MutexLock lock(mutex_);
  return attempt_ ? attempt_->cohort() : gathered_.size();
}

// A damaged spool has lost only their updates' ids, and their names must be charged all the same.
std::vector<Participant> SecureExchange::Exposed() const {
  if (exposed_.empty()) return {};
  const MutexLock lock(mutex_);
  const Result<std::vector<SpooledUpdate>> updates = MaskedUpdates(attempt_.value().id());
  const std::vector<Participant> known =
      updates.ok() ? ParticipantsOf(*updates) : std::vector<Participant>();
  std::vector<Participant> exposed;
  for (const std::string& name : exposed_) {
    const auto found = std::ranges::lower_bound(known, name, {}, &Participant::name);
    const bool is_known = found != known.end() && found->name == name;
    exposed.push_back(is_known ? *found : Participant{.name = name, .task_round = purpose_.round});
    exposed.back().masked.reset();
  }
  return exposed;
}

Status SecureExchange::Conduct(const KeepWaiting& keep_waiting) {
  if (!outcome_ || outcome_->code() == StatusCode::kCancelled) outcome_ = RunSteps(keep_waiting);
  return *outcome_;
}

Status SecureExchange::RunSteps(const KeepWaiting& keep_waiting) {
  MutexLock lock(mutex_);
  if (!attempt_) {
    // A round that fills slowly can outlast a short-lived certificate, and all the neighbours of
    // its holder would then leave.
    for (const auto& [name, gathered] : gathered_) {
      if (gathered.member.expires <= std::time(nullptr))
        return Unauthenticated("the certificate with which {} has joined has expired since", name);
    }
    std::vector<SecureServer::Member> members;
    for (auto& [name, gathered] : std::exchange(gathered_, {}))
      members.push_back(std::move(gathered.member));
    const SecureServer::Settings settings =
        purpose_.is_evaluation
            ? SecureServer::Settings{.attempt = RandomId(), .range = 1}
            : SettingsOfTraining(config_, store_, static_cast<uint32_t>(members.size()));
    attempt_.emplace(std::move(members), settings);
    long_polls_.WakeAll();
  }
  for (SecureStep step = attempt_->step(); step != SecureStep::DONE; step = attempt_->step()) {
    lock.Unlock();
    const bool is_in =
        step == SecureStep::UPDATE ? AwaitUploads(keep_waiting) : AwaitAnswers(step, keep_waiting);
    lock.Relock();
    if (!is_in) return Cancelled("the job is closing");
    RETURN_IF_ERROR(Within(Advance(), "waiting for {}", WhatIsDueAt(step)));
  }
  return {};
}

const SecureServer& SecureExchange::attempt() const {
  const MutexLock lock(mutex_);
  return attempt_.value();
}

Result<std::vector<SpooledUpdate>> SecureExchange::SurvivorsUpdates() const {
  const MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(std::vector<SpooledUpdate> updates, MaskedUpdates(attempt_.value().id()));
  std::erase_if(updates, [&](const SpooledUpdate& update) {
    return !exposed_.contains(update.participant().name);
  });
  if (updates.size() != exposed_.size()) return DataLoss("a masked update has gone from the spool");
  return updates;
}

bool SecureExchange::AwaitAnswers(SecureStep step, const KeepWaiting& keep_waiting) {
  // Shares that come after a failure would still unmask its sum, beside that of the next attempt.
  const Milliseconds patience =
      step == SecureStep::REVEAL_UPDATE ? LongestWait(config_) : config_.privacy.step_timeout;
  for (const Time deadline = clock_.Now() + patience;; clock_.Sleep(kTick)) {
    MutexLock lock(mutex_);
    if (attempt_->HasEnough() || clock_.Now() >= deadline) return true;
    const std::string what = WaitForStep(step, attempt_->awaited());
    lock.Unlock();
    if (!keep_waiting(what)) return false;
  }
}

// An upload keeps its lease while it moves, so the step ends once every client is in or silent.
bool SecureExchange::AwaitUploads(const KeepWaiting& keep_waiting) {
  for (;; clock_.Sleep(kTick)) {
    const Scheduler::Progress progress = masked_scheduler_.Tick();
    if (progress.ready_to_fold || progress.tasks_out == 0) break;
    if (!keep_waiting(progress.trouble ? progress.trouble->reason
                                       : WaitForStep(SecureStep::UPDATE, progress.tasks_out)))
      return false;
    if (progress.trouble && store_.TryDisk(progress.trouble->bytes_needed).ok())
      masked_scheduler_.Admit();
  }
  masked_scheduler_.Abandon();
  return true;
}

Result<std::vector<SpooledUpdate>> SecureExchange::MaskedUpdates(uint64_t attempt) const {
  ASSIGN_OR_RETURN(std::vector<SpooledUpdate> updates,
                   store_.OpenSpool(SideVersion(purpose_.version)));
  std::erase_if(updates, [&](const SpooledUpdate& update) {
    return !update.participant().masked || update.participant().masked->attempt != attempt;
  });
  return updates;
}

Status SecureExchange::Advance() {
  is_over_ = true;  // Unless all goes well.
  if (attempt_->step() == SecureStep::UPDATE) {
    ASSIGN_OR_RETURN(const std::vector<SpooledUpdate> updates, MaskedUpdates(attempt_->id()));
    for (const SpooledUpdate& update : updates) {
      const Participant& from = update.participant();
      RETURN_IF_ERROR(attempt_->TakeUpdate(attempt_->PositionOf(from.name).value(),
                                           from.masked.value().tallies));
    }
  }
  RETURN_IF_ERROR(attempt_->Advance());
  if (attempt_->step() == SecureStep::DONE) return {};
  if (attempt_->step() == SecureStep::UPDATE) OpenForUploads();
  if (attempt_->step() == SecureStep::REVEAL_UPDATE) {
    // Before anyone is asked, so that a restart can never ask about other survivors.
    const std::string saved = attempt_->Save();
    RETURN_IF_ERROR(WriteFile(store_.SpoolFolder(SideVersion(purpose_.version)) / kAttemptFile,
                              std::string(AsText(BytesOf(Hash64(saved)))) + saved));
    RETURN_IF_ERROR(store_.Confirm());
    exposed_ = Survivors(*attempt_);
  }
  is_over_ = false;
  long_polls_.WakeAll();
  return {};
}

void SecureExchange::OpenForUploads() {
  const CodecSpec masked = MaskedCodec(attempt_->grid().accord.ring_bits());
  masked_manifest_ =
      std::make_shared<const Manifest>(ManifestWithUpload(store_.job().tensors, masked));

  masked_scheduler_.Open({.version = attempt_->id(),
                          .round = purpose_.round,
                          .rules = {.clients_per_round = attempt_->awaited(),
                                    .min_clients = 0,
                                    .timeout = LongestWait(config_),
                                    .lease = config_.privacy.step_timeout},
                          .spool = SideVersion(purpose_.version)});
  masked_scheduler_.Admit();
  for (uint32_t position = 0; position < attempt_->cohort(); ++position) {
    if (attempt_->Awaits(position))
      masked_scheduler_.Renew(attempt_->id(), attempt_->seat(position).name);
  }
}

}  // namespace fedpress
