#include "server/round_closer.h"

#include "core/errors.h"
#include "core/text.h"
#include "server/aggregation/external_rule.h"
#include "server/aggregation/fold.h"
#include "server/privacy/private_sum.h"

namespace fedpress {
namespace {

Status Aggregate(const JobParts& parts, std::vector<Member> members, const RoundRecord& record,
                 Reservation& reservation, const KeepWaiting& keep_waiting) {
  const Store& store = parts.store;
  const AggregationConfig& config = parts.config.aggregation;
  ThreadPool& pool = parts.workshop.pool;
  if (members.empty()) return FailedPrecondition("every client reported zero examples");
  const Cohort cohort(std::move(members), parts.config.registry);
  FoldInput input{*config.strategy, cohort, store.job().tensors, store.master(), store.state()};
  if (!config.external)
    return Fold(input, reservation.master, reservation.state ? &*reservation.state : nullptr, pool);

  ASSIGN_OR_RETURN(const ExternalResult result,
                   RunExternalRule(*config.external, input, record.round, store.epoch_folder(),
                                   pool, keep_waiting));
  if (!result.state.tensors.empty() || store.head().state) {
    std::map<std::string, TensorType> types;
    for (const auto& [name, file] : result.state.tensors) types.emplace(name, file.type);
    ASSIGN_OR_RETURN(ModelWriter state,
                     store.CreateStateFile(reservation.version, std::move(types)));
    for (const auto& [name, file] : result.state.tensors) RETURN_IF_ERROR(state.Write(name, file));
    reservation.state.emplace(std::move(state));
  }
  input.trainable = &result.trainable;
  return Fold(input, reservation.master, nullptr, pool);
}

}  // namespace

Result<Reservation> ReserveCommit(const JobParts& parts) {
  return parts.store.Reserve(
      parts.config.round_rules.clients_per_round,
      StateTypes(*parts.config.aggregation.strategy, parts.store.job().tensors));
}

Result<PreparedCommit> CloseRound(const JobParts& parts, Reservation reservation,
                                  const ClosedRound& closed, const KeepWaiting& keep_waiting) {
  const Store& store = parts.store;
  ASSIGN_OR_RETURN(const std::vector<Path> files, store.SpooledFiles(store.head().version));
  ASSIGN_OR_RETURN(const std::vector<SpooledUpdate> plain, OpenSpooledUpdates(files));
  if (!closed.secure && plain.size() + closed.relayed.participants.size() < closed.progress.updates)
    return DataLoss("an accepted update has gone from the spool");
  const std::vector<SpooledUpdate>& updates = closed.secure ? closed.secure->updates : plain;
  RoundRecord record{.round = store.head().record.round + 1,
                     .participants = ParticipantsOf(updates),
                     .absences = closed.progress.absences,
                     .traffic = parts.traffic.Read()};

  ASSIGN_OR_RETURN(std::vector<Member> members,
                   Weigh(updates, record.participants, store.job().tensors, parts.config,
                         record.round, parts.workshop.pool));
  for (const auto& [sum, weight] : closed.relayed.sums) members.push_back({&sum, weight});
  closed.relayed.AddParticipantsTo(record.participants);

  std::optional<PrivacySpent> account = store.head().privacy;
  const Status combined =
      parts.config.privacy.IsOn()
          ? FoldPrivately(parts, std::move(members),
                          closed.secure ? closed.secure->attempt : nullptr, reservation, record,
                          account)
          : Aggregate(parts, std::move(members), record, reservation, keep_waiting);
  if (combined.code() == StatusCode::kFailedPrecondition) {
    record.failure = combined.message();
  } else {
    RETURN_IF_ERROR(combined);
  }
  record.seconds =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - closed.began).count();
  record.closed_at = UtcText(std::time(nullptr));
  if (account) account = closed.participation.Charge(parts.config.privacy, *account, record);
  ASSIGN_OR_RETURN(PreparedCommit prepared, store.Prepare(std::move(reservation), std::move(record),
                                                          parts.config.aggregation.name));
  prepared.commit.privacy = account;
  return prepared;
}

}  // namespace fedpress
