#include "tests/simulation/ledger.h"

#include <algorithm>
#include <cmath>

#include "core/errors.h"
#include "server/storage/layout.h"
#include "server/storage/spool.h"
#include "tests/simulation/disk.h"

namespace fedpress {

void Ledger::NoteVerdict(uint64_t update_id, Verdict verdict, bool is_from_root,
                         uint32_t open_round) {
  Entry& entry = entries_.at(update_id);
  if (verdict == Verdict::kProvisional) return;
  if (verdict != Verdict::kAccepted) {
    entry.is_refused = true;
    return;
  }
  if (!std::exchange(entry.is_acknowledged, true))
    entry.round = config_.round_rules.IsAsynchronous() && !entry.update.is_evaluation
                      ? open_round
                      : entry.update.round;
  // A relay may pass on what the root said before a rollback.
  if (is_from_root) entry.rollbacks_before = rollbacks_asked_;
}

Status Ledger::CheckPublished(const OpenRound& round) {
  if (!config_.privacy.IsDifferential()) return {};
  if (!round.head.privacy) return Internal("the job has lost its privacy account");
  const PrivacySpent& account = *round.head.privacy;
  if (account.epsilon < epsilon_)
    return Internal("epsilon has fallen from {} to {}", epsilon_, account.epsilon);
  epsilon_ = account.epsilon;
  if (history_.empty() || history_[0].version != round.head.version) return {};

  for (const Commit& commit : history_) {
    for (const Participant& from : commit.record.participants)
      published_rounds_of_[from.name].insert(commit.record.base_version);
  }
  for (const auto& [client, rounds] : published_rounds_of_) {
    if (rounds.size() > account.rounds_charged)
      return Internal("{} has been in {} rounds, and epsilon covers {}", client, rounds.size(),
                      account.rounds_charged);
  }
  return {};
}

Status Ledger::CheckFolder() {
  const WithoutFaults quietly;
  ASSIGN_OR_RETURN(const std::optional<Pointer> pointer, ReadPointer(config_.state_dir));
  if (!pointer) return entries_.empty() ? Status() : Internal("the job has lost its pointer");
  if (pointer->commit.sha256 != snapshot_.head_file.sha256)
    RETURN_IF_ERROR(ReadHistory(pointer->commit));
  if (!exists(config_.state_dir / snapshot_.head.master.path))
    return Internal("the newest model has gone");

  spooled_ = 0;
  for (const auto& [id, entry] : entries_) {
    const SimulatedUpdate& update = entry.update;
    if (entry.is_refused && counted_.contains(id))
      return Internal("update {} of {} is counted, though its client was told that it is not", id,
                      update.client);
    if (!entry.is_acknowledged || counted_.contains(id) || IsRolledBack(entry)) continue;
    if (!IsInSpool(update))
      return Internal("update {} of {} was acknowledged, and is lost", id, update.client);
    ++spooled_;
  }
  return {};
}

Status Ledger::ReadHistory(const StoredFile& head) {
  ASSIGN_OR_RETURN(snapshot_, Snapshot::At(config_.state_dir, head));
  history_.clear();
  counted_.clear();
  RETURN_IF_ERROR(snapshot_.WalkHistory([this](const StoredFile& /*file*/, const Commit& commit) {
    history_.push_back(commit);
    return true;
  }));
  if (history_.size() != snapshot_.head.record.round + 1) return Internal("the history has a gap");
  for (const Rollback& rollback : snapshot_.head.rollbacks)
    request_of_rollback_.try_emplace(rollback.version, rollbacks_asked_);

  double expected = 0;
  for (const Commit& commit : history_) {
    RETURN_IF_ERROR(Count(commit.record.participants, /*is_evaluation=*/false));
    if (commit.record.evaluation)
      RETURN_IF_ERROR(Count(commit.record.evaluation->participants, /*is_evaluation=*/true));
    expected += ExpectedStep(commit.record);
  }
  // The server's noise is about 0.03 over a whole job, and no update moves the model by under 0.3.
  const double tolerance = config_.privacy.IsDifferential() ? 0.25 : 1e-4;
  ASSIGN_OR_RETURN(const MappedModel model, snapshot_.ReadModel(snapshot_.head.master));
  for (const auto& [name, tensor] : model.tensors) {
    for (const float weight : As<float>(tensor.bytes)) {
      if (std::abs(weight - expected) <= tolerance) continue;
      return Internal("the model has {}, and its updates add up to {}", weight, expected);
    }
  }
  return {};
}

Status Ledger::Count(const std::vector<Participant>& participants, bool is_evaluation) {
  std::set<std::string> clients;
  for (const Participant& from : participants) {
    const auto made = entries_.find(from.update_id);
    if (made == entries_.end() || made->second.update.client != from.name ||
        made->second.update.is_evaluation != is_evaluation)
      return Internal("{} never made the update {} that is counted", from.name, from.update_id);
    if (!counted_.insert(from.update_id).second)
      return Internal("update {} of {} is counted twice", from.update_id, from.name);
    if (!clients.insert(from.name).second) return Internal("{} is twice in one round", from.name);
  }
  return {};
}

double Ledger::ExpectedStep(const RoundRecord& record) const {
  const bool is_private = config_.privacy.IsDifferential();
  double sum = 0;
  double total = 0;
  for (const Participant& from : record.participants) {
    const SimulatedUpdate& update = entries_.at(from.update_id).update;
    const double weight = is_private ? 1 : static_cast<double>(update.examples);
    sum += weight * update.change / std::sqrt(1 + record.round - update.round);
    total += weight;
  }
  if (is_private) total = static_cast<double>(config_.round_rules.clients_per_round);
  return total > 0 ? sum / total : 0;
}

bool Ledger::IsInSpool(const SimulatedUpdate& update) const {
  const uint64_t version = snapshot_.head.version;
  const std::string spool = SpoolName(update.is_evaluation ? EvaluationVersion(version) : version);
  const std::vector<Path> epochs = *EpochFolders(config_.state_dir);
  return std::ranges::any_of(epochs, [&](const Path& epoch) {
    const auto file = SpooledUpdate::Open(epoch / spool / SpoolFileName(update.client));
    return file.ok() && file->participant().update_id == update.id &&
           file->Verify(config_.registry).ok();
  });
}

// A rollback may take back only what was acknowledged before the operator asked for it.
bool Ledger::IsRolledBack(const Entry& entry) const {
  return std::ranges::any_of(snapshot_.head.rollbacks, [&](const Rollback& rollback) {
    return rollback.to_round < entry.round &&
           request_of_rollback_.at(rollback.version) > entry.rollbacks_before;
  });
}

}  // namespace fedpress
