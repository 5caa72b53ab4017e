#include "server/modes/plain_mode.h"

#include <algorithm>
#include <cmath>
#include <ctime>
#include <functional>
#include <utility>

#include <nlohmann/json.hpp>
#include <spdlog/logger.h>

#include "core/config_json.h"
#include "core/errors.h"
#include "core/text.h"
#include "server/aggregation/external_rule.h"
#include "server/aggregation/fold.h"
#include "server/modes/privacy/private_sum.h"
#include "server/modes/privacy/secret_draw.h"

namespace fedpress {

Status PlainMode::Recover() {
  past_.clear();
  lateness_ = {};
  first_version_ = first_version_.value_or(store_.head().version);
  RETURN_IF_ERROR(
      store_.snapshot().WalkHistory([this](const StoredFile& /*file*/, const Commit& commit) {
        const RoundRecord& record = commit.record;
        // A rollback cancels every task from before it.
        const bool is_rollback =
            !commit.rollbacks.empty() && commit.rollbacks.back().version == commit.version;
        const bool follows_gap = !past_.empty() && past_.front().round != record.round + 1;
        if (record.round == 0 || is_rollback || follows_gap ||
            past_.size() == config_.round_rules.max_staleness)
          return false;
        past_.push_front({record.round, record.base_version, record.participants});
        return true;
      }));
  return participation_.Recount(store_.snapshot());
}

Status PlainMode::Configure(Scheduler::Opening& opening) {
  opening.earlier = EarlierTasks();
  // Once a round has its noise, no further update may join it.
  ASSIGN_OR_RETURN(opening.is_closed,
                   IsPresent(store_.SpoolFolder(opening.version) / kNoiseSeedFile));
  if (!config_.privacy.sampling_rate) return {};
  opening.rules.takes_all = true;
  return ChooseDraw(opening);
}

// A round must keep its draw, or a client's chance would double. Until kDrawsAheadFile exists, the
// round that is open at the start may have been drawn by the first release, and so by its version.
Status PlainMode::ChooseDraw(Scheduler::Opening& opening) const {
  const double rate = config_.privacy.sampling_rate.value();
  const Path mark = store_.snapshot().folder / kDrawsAheadFile;
  ASSIGN_OR_RETURN(const bool is_marked, IsPresent(mark));
  if (!is_marked && opening.version == first_version_) {
    opening.is_drawn =
        std::bind_front(&SecretDraw::IsDrawnByVersion, store_.token_key(), rate, opening.version);
    return {};
  }
  opening.is_drawn = [draws = SecretDraw(store_.token_key(), rate),
                      draw = SecretDraw::NumberAfter(store_.head())](const std::string& client) {
    return draws.IsDrawn(client, draw);
  };
  if (is_marked) return {};
  return WriteFile(mark, "");
}

std::map<uint64_t, Scheduler::Tasks> PlainMode::EarlierTasks() const {
  std::map<uint64_t, Scheduler::Tasks> tasks;
  for (const PastRound& past : past_) {
    tasks[past.base_version].round = past.round;
    for (const Participant& participant : past.participants) {
      if (participant.task_round < past_.front().round) continue;
      const PastRound& origin = past_.at(participant.task_round - past_.front().round);
      tasks[origin.base_version].delivered.emplace(participant.name, participant.update_id);
    }
  }
  return tasks;
}

Status PlainMode::Begin(const KeepWaiting& /*keep_waiting*/) {
  ASSIGN_OR_RETURN(Reservation room, TakeReservation());
  reservation_.emplace(std::move(room));
  return {};
}

// A try that has failed has used its reservation up, so the next gets a new one.
Result<Reservation> PlainMode::TakeReservation() {
  if (!reservation_) {
    return store_.Reserve(config_.round_rules.clients_per_round,
                          StateTypes(*config_.aggregation.strategy, store_.job().tensors),
                          CentralNoise::StateTypes(store_));
  }
  Reservation reservation = *std::move(reservation_);
  reservation_.reset();
  return reservation;
}

Result<UploadTarget> PlainMode::Receive(const OpenRound& /*round*/, uint64_t /*version*/,
                                        Participant& from) {
  const PrivacyConfig& privacy = config_.privacy;
  if (privacy.WithholdsReports()) from.report = {};
  if (!privacy.Has(NoiseKind::kClient) || !privacy.clip_quantile || privacy.secure)
    from.clip_vote.reset();
  if (privacy.IsOn()) from.sent_share.reset();
  from.masked.reset();
  RETURN_IF_ERROR(config_.aggregation.strategy->CheckUpdate(from.report));
  return UploadTarget();
}

Result<std::optional<PreparedCommit>> PlainMode::Close(ClosedRound& closed,
                                                       const KeepWaiting& keep_waiting) {
  ASSIGN_OR_RETURN(const std::vector<SpooledUpdate> updates,
                   store_.OpenSpool(store_.head().version));
  if (updates.size() + closed.relayed.participants.size() < closed.progress.updates)
    return DataLoss("an accepted update has gone from the spool");
  ASSIGN_OR_RETURN(PreparedCommit next, Combine(updates, nullptr, closed, keep_waiting));
  return next;
}

Result<PreparedCommit> PlainMode::Combine(const std::vector<SpooledUpdate>& updates,
                                          const SecureServer* secure, const ClosedRound& closed,
                                          const KeepWaiting& keep_waiting) {
  ASSIGN_OR_RETURN(Reservation reservation, TakeReservation());
  RoundRecord record = BeginRecord(ParticipantsOf(updates), closed);
  ASSIGN_OR_RETURN(std::vector<Member> members,
                   Weigh(updates, record.participants, store_.job().tensors, config_.aggregation,
                         config_.registry, record.round, pool_));
  for (const auto& [sum, weight] : closed.relayed.sums) members.push_back({&sum, weight});
  closed.relayed.AddParticipantsTo(record.participants);

  std::optional<PrivacySpent> account = store_.head().privacy;
  const Status combined =
      config_.privacy.IsOn()
          ? FoldPrivately(config_, store_, pool_, telemetry_.log(), std::move(members), secure,
                          reservation, record, account)
          : Aggregate(std::move(members), record, reservation, keep_waiting);
  // These come first, since a damaged model may be why the fold has failed.
  RETURN_IF_ERROR(store_.CheckUnchanged(store_.master().checksums));
  RETURN_IF_ERROR(store_.CheckUnchanged(store_.state().checksums));
  if (combined.code() == StatusCode::kFailedPrecondition) {
    record.failure = combined.message();
  } else {
    RETURN_IF_ERROR(combined);
  }
  return Conclude(std::move(reservation), std::move(record), std::move(account), closed);
}

Result<PreparedCommit> PlainMode::Fail(std::vector<Participant> participants, std::string why,
                                       const ClosedRound& closed) {
  ASSIGN_OR_RETURN(Reservation reservation, TakeReservation());
  RoundRecord record = BeginRecord(std::move(participants), closed);
  record.failure = std::move(why);
  return Conclude(std::move(reservation), std::move(record), store_.head().privacy, closed);
}

RoundRecord PlainMode::BeginRecord(std::vector<Participant> participants,
                                   const ClosedRound& closed) const {
  return {.round = store_.head().record.round + 1,
          .participants = std::move(participants),
          .absences = closed.progress.absences,
          .traffic = telemetry_.traffic().Read()};
}

Result<PreparedCommit> PlainMode::Conclude(Reservation reservation, RoundRecord record,
                                           std::optional<PrivacySpent> account,
                                           const ClosedRound& closed) const {
  record.seconds = Seconds(clock_.Now() - closed.first_task_at);
  record.closed_at = UtcText(std::time(nullptr));
  record.config = ToJson(config_.task_config.At(record.round, store_.steering().config));
  if (account) account = participation_.Charge(*account, record);
  ASSIGN_OR_RETURN(
      PreparedCommit prepared,
      store_.Prepare(std::move(reservation), std::move(record), config_.aggregation.name));
  prepared.commit.privacy = std::move(account);
  return prepared;
}

Result<ExternalResult> PlainMode::RunUsersRule(const FoldInput& input, uint32_t round,
                                               const KeepWaiting& keep_waiting) const {
  const std::optional<Command>& command = input.strategy.traits().command;
  const std::string name = command ? "aggregation.command" : "the aggregate hook";
  const std::function<bool()> waits = [&] { return keep_waiting(name); };
  const auto run = [&](const Path& folder) {
    if (command) return command->Run(folder, waits).status();
    nlohmann::json arguments = {{"folder", Absolute(folder)},
                                {"payloads", nlohmann::json::array()}};
    for (const TensorSlot& slot : input.tensors) {
      if (slot.role == Role::kPayload) arguments["payloads"].push_back(slot.name);
    }
    return config_.hooks.channel->Call("aggregate", std::move(arguments), waits).status();
  };
  Result<ExternalResult> result = RunExternalRule(
      {name, command ? "write a valid next.safetensors" : "return weights that fit", run}, input,
      round, store_.epoch_folder(), pool_);
  if (command || result.status().code() != StatusCode::kUnavailable) return result;
  return config_.hooks.channel->Refuse(result.status(), waits);
}

Status PlainMode::Aggregate(std::vector<Member> members, RoundRecord& record,
                            Reservation& reservation, const KeepWaiting& keep_waiting) const {
  if (members.empty()) return FailedPrecondition("every client reported zero examples");
  const Strategy& strategy = *config_.aggregation.strategy;
  const Cohort as_sent(members, config_.registry);
  RETURN_IF_ERROR(strategy.Reweigh(members, Piece::Split(as_sent, store_.job().tensors), pool_));
  for (const Member& member : members) {
    if (member.weight > 0) continue;
    std::ranges::lower_bound(record.participants, member.update->participant().name, {},
                             &Participant::name)
        ->passed_over = true;
  }
  const Cohort cohort(std::move(members), config_.registry);
  FoldInput input{strategy,        cohort,         store_.job().tensors,
                  store_.master(), store_.state(), Lag::Of(store_)};
  if (!strategy.traits().is_external)
    return Fold(input, reservation.master, reservation.state ? &*reservation.state : nullptr,
                pool_);

  ASSIGN_OR_RETURN(const ExternalResult result, RunUsersRule(input, record.round, keep_waiting));
  if (!result.state.tensors.empty() || store_.head().state) {
    std::map<std::string, TensorType> types;
    for (const auto& [name, file] : result.state.tensors) types.emplace(name, file.type);
    ASSIGN_OR_RETURN(ModelWriter state,
                     store_.CreateStateFile(reservation.version, std::move(types)));
    for (const auto& [name, file] : result.state.tensors) RETURN_IF_ERROR(state.Write(name, file));
    reservation.state.emplace(std::move(state));
  }
  input.given.tensors = result.next.tensors;
  return Fold(input, reservation.master, nullptr, pool_);
}

void PlainMode::OnCommitted(const ClosedRound& closed, Time prepared_at) {
  const RoundRecord& record = store_.head().record;
  participation_.Add(record);
  past_.push_back({record.round, record.base_version, record.participants});
  if (past_.size() > config_.round_rules.max_staleness) past_.pop_front();

  telemetry_.traffic().Deduct(record.traffic);
  Instruments& instruments = telemetry_.instruments();
  instruments.CountPhase(Phase::kWaiting, closed.first_task_at - closed.opened_at);
  instruments.CountPhase(Phase::kTraining, closed.closed_at - closed.first_task_at);
  instruments.CountPhase(Phase::kAggregating, prepared_at - closed.closed_at);
  instruments.CountPhase(Phase::kCommitting, clock_.Now() - prepared_at);
  telemetry_.log().log(record.failure.empty() ? spdlog::level::info : spdlog::level::warn,
                       DescribeRound(RoundSummary::Of(store_.head()), config_.rounds));
  instruments.CountRound(record);
  WarnOfLateness(record);
}

void PlainMode::WarnOfLateness(const RoundRecord& record) {
  if (config_.round_rules.extra_places > 0) return;  // Then some are late by design.
  for (const std::string& client : lateness_.Note(record)) {
    telemetry_.log().warn(
        "client {} has been too late {} times in a row, so its data is not in the model; a longer "
        "job.round_timeout or job.grace would wait for it",
        client, LatenessWatch::kTimesBeforeWarning);
  }
}

}  // namespace fedpress
