#include "server/round_opener.h"

#include <algorithm>

#include <spdlog/logger.h>

#include "core/crypto.h"
#include "core/errors.h"
#include "core/hash.h"
#include "server/cluster/relay_desk.h"
#include "server/job/job_plan.h"
#include "server/privacy/secure_desk.h"
#include "server/store/layout.h"
#include "server/store/spool.h"

namespace fedpress {

Status RoundOpener::Recover() {
  const Store& store = parts_.store;
  edition_ = OrPlain(parts_.patcher.Load(), store.head(), store.master());
  past_.clear();
  RETURN_IF_ERROR(
      store.snapshot().WalkHistory([this](const StoredFile& /*file*/, const Commit& commit) {
        const RoundRecord& record = commit.record;
        // A rollback cancels every task from before it.
        const bool is_rollback =
            !commit.rollbacks.empty() && commit.rollbacks.back().version == commit.version;
        const bool follows_gap = !past_.empty() && past_.front().round != record.round + 1;
        if (record.round == 0 || is_rollback || follows_gap ||
            past_.size() == parts_.config.round_rules.max_staleness)
          return false;
        past_.push_front({record.round, record.base_version, record.participants});
        return true;
      }));
  ASSIGN_OR_RETURN(participation_, Participation::Count(parts_.config.privacy, store.snapshot()));
  return Open(/*resumes=*/true);
}

Edition RoundOpener::Patch(PreparedCommit& next) const {
  Result<Edition> patched = parts_.patcher.Advance(edition_, next, served()->seed());
  return OrPlain(std::move(patched), next.commit, next.master);
}

Edition RoundOpener::OrPlain(Result<Edition> edition, const Commit& commit,
                             const MappedModel& master) const {
  if (edition.ok()) return *std::move(edition);
  parts_.log.warn("every client will get a full download, since patches failed: {}",
                  edition.status().message());
  return Edition::Plain(commit, master);
}

void RoundOpener::Advance(Edition edition) {
  edition_ = std::move(edition);
  const RoundRecord& record = parts_.store.head().record;
  participation_.Add(parts_.config.privacy, record);
  past_.push_back({record.round, record.base_version, record.participants});
  if (past_.size() > parts_.config.round_rules.max_staleness) past_.pop_front();
}

std::shared_ptr<ServedVersion> RoundOpener::served() const {
  const std::lock_guard lock(served_mutex_);
  return served_;
}

void RoundOpener::Serve(bool evaluation) {
  const Commit& head = parts_.store.head();
  if (served_ && served_->id() == (evaluation ? EvaluationVersion(head.version) : head.version))
    return;
  const bool is_exact = evaluation && parts_.config.evaluation.lossless;
  auto version = std::make_shared<ServedVersion>(
      head, parts_.store.master(),
      is_exact ? Edition{EvaluationVersion(head.version), parts_.store.master()} : edition_,
      evaluation, parts_.config.seed, parts_.workshop);
  const std::lock_guard lock(served_mutex_);
  served_.swap(version);
}

Status RoundOpener::ApplyPrivacy(bool resumes, Lobby::Opening& opening) const {
  const PrivacyConfig& privacy = parts_.config.privacy;
  // Once a round has its noise, no further update may join it.
  if (privacy.secure) {
    ASSIGN_OR_RETURN(opening.is_closed, resumes ? parts_.secure.Resume() : false);
  } else {
    ASSIGN_OR_RETURN(opening.is_closed,
                     IsPresent(parts_.store.SpoolFolder(opening.version) / kNoiseSeedFile));
  }
  if (!privacy.sampling_rate) return {};
  // Each client on its own, by the job's secret key. No version comes twice, so no draw does.
  opening.rules.takes_all = true;
  opening.is_drawn = [key = Hmac(parts_.store.token_key(), "draw " + IdText(opening.version)),
                      rate = *privacy.sampling_rate](const std::string& client) {
    return static_cast<double>(Load<uint64_t>(AsBytes(Hmac(key, client)))) * 0x1p-64 < rate;
  };
  return {};
}

Status RoundOpener::Open(bool resumes) {
  const JobConfig& config = parts_.config;
  const Commit& head = parts_.store.head();
  // Evaluation may have been turned on in the middle of a round, which must not be disturbed.
  ASSIGN_OR_RETURN(const std::vector<Path> training_spool, parts_.store.SpooledFiles(head.version));
  evaluation_is_due_ =
      NeedsEvaluation(config, head) && (training_spool.empty() || !NeedsTraining(config, head));
  return OpenRound(evaluation_is_due_ && config.evaluation.rules, IsFinished(config, head),
                   resumes);
}

Status RoundOpener::Follow(bool is_evaluation, bool is_finished) {
  edition_ = OrPlain(parts_.patcher.Load(), parts_.store.head(), parts_.store.master());
  return OpenRound(is_evaluation, is_finished, /*resumes=*/false);
}

Status RoundOpener::OpenRound(bool on_clients, bool is_finished, bool resumes) {
  const JobConfig& config = parts_.config;
  const bool serves_patches = edition_.id != parts_.store.head().version;
  Serve(on_clients);
  if (is_finished) {
    parts_.lobby.Finish();
    parts_.relays.Reset(*served_, serves_patches, /*is_finished=*/true);
    parts_.secure.Reset();
    parts_.keep_only_uploads_to({});
    return {};
  }

  Lobby::Opening opening{.version = served_->id(),
                         .round = served_->round(),
                         .rules = on_clients ? *config.evaluation.rules : config.round_rules,
                         .is_evaluation = on_clients,
                         .seed = Hash64(on_clients ? "evaluation" : "training", served_->seed())};
  if (!on_clients) {
    opening.earlier = EarlierTasks();
    RETURN_IF_ERROR(ApplyPrivacy(resumes, opening));
  }
  const bool is_unmasking = opening.is_closed;
  opening.rules.is_relayed = config.is_relay;
  std::vector<Absence> lost;
  ASSIGN_OR_RETURN(const std::vector<Participant> accepted, CheckSpool(opening.version, lost));
  for (const Participant& participant : accepted)
    opening.accepted.emplace(participant.name, participant.update_id);

  if (on_clients || !config.privacy.secure) NoteVanished(opening, lost);
  std::set<uint64_t> versions = {opening.version};
  for (const auto& [version, tasks] : opening.earlier) versions.insert(version);
  parts_.lobby.Open(std::move(opening));
  parts_.relays.Reset(*served_, serves_patches, /*is_finished=*/false);
  // After the lobby, so that the last attempt's clients learn whether their round goes on.
  if (config.privacy.secure && !is_unmasking) parts_.secure.Reset();
  parts_.keep_only_uploads_to(versions);
  for (Absence& absence : lost) parts_.lobby.NoteAbsence(served_->id(), std::move(absence));
  return {};
}

Result<std::vector<Participant>> RoundOpener::CheckSpool(uint64_t version,
                                                         std::vector<Absence>& lost) const {
  ASSIGN_OR_RETURN(const std::vector<Path> files, parts_.store.SpooledFiles(version));
  std::vector<Participant> accepted;
  for (const Path& file : files) {
    const Result<SpooledUpdate> update = SpooledUpdate::Open(file);
    const Status whole = update.ok() ? update->Verify(parts_.config.registry) : update.status();
    if (whole.ok()) {
      accepted.push_back(update->participant());
      continue;
    }
    if (whole.code() != StatusCode::kDataLoss) return whole;
    parts_.log.error("dropped an accepted update, whose place goes out again: {}", whole.message());
    lost.push_back({update.ok() ? update->participant().name : file.filename().string(), "damaged",
                    whole.message()});
    Discard(file);
  }
  return accepted;
}

// For a round that opens again: those whom it has acknowledged, and whose files are not there.
void RoundOpener::NoteVanished(const Lobby::Opening& opening, std::vector<Absence>& lost) const {
  for (const std::string& client : parts_.lobby.Spooled(opening.version)) {
    const auto is_its = [&](const Absence& absence) {
      return absence.name == client || absence.name == SpoolFileName(client);
    };
    if (opening.accepted.contains(client)) continue;
    if (const auto damaged = std::ranges::find_if(lost, is_its); damaged != lost.end()) {
      damaged->name = client;
      continue;
    }
    parts_.log.error("the accepted update from {} has gone from {}, so its place goes out again",
                     client, parts_.store.SpoolFolder(opening.version).string());
    lost.push_back({client, "damaged", "its file has gone from the spool"});
  }
}

std::map<uint64_t, Lobby::Tasks> RoundOpener::EarlierTasks() const {
  std::map<uint64_t, Lobby::Tasks> tasks;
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

}  // namespace fedpress
