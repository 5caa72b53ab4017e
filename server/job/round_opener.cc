#include "server/job/round_opener.h"

#include <algorithm>

#include <spdlog/logger.h>

#include "core/errors.h"
#include "core/hash.h"
#include "server/config/job_plan.h"
#include "server/modes/privacy/secret_draw.h"

namespace fedpress {

Result<OpenRound::Kind> RoundOpener::Plan() const {
  const Commit& head = store_.head();
  ASSIGN_OR_RETURN(const bool is_stopped, store_.IsStopped());
  const Steering steering = store_.steering();
  if (is_stopped || IsFinished(config_, head, steering)) return OpenRound::Kind::kFinished;
  // Evaluation may have been turned on in the middle of a round, which must not be disturbed.
  ASSIGN_OR_RETURN(const std::vector<Path> updates, store_.SpooledFiles(head.version));
  if (!NeedsEvaluation(config_, head, steering) ||
      (!updates.empty() && NeedsTraining(config_, head, steering)))
    return OpenRound::Kind::kTraining;
  return config_.evaluation.rules ? OpenRound::Kind::kEvaluation
                                  : OpenRound::Kind::kServerEvaluation;
}

std::shared_ptr<const OpenRound> RoundOpener::Describe(OpenRound::Kind kind) const {
  const Commit& head = store_.head();
  const bool evaluates = kind == OpenRound::Kind::kEvaluation;
  OpenRound round{.kind = kind,
                  .version = evaluates ? EvaluationVersion(head.version) : head.version,
                  .number = head.record.round + (evaluates ? 0 : 1),
                  .seed = Hash64(head.record.round + 1, config_.seed),
                  .rules = evaluates ? config_.evaluation.rules.value() : config_.round_rules,
                  .privacy = PrivacyTerms::For(config_, head.privacy),
                  .head = {.version = head.version,
                           .record = {.round = head.record.round, .seconds = head.record.seconds},
                           .job = head.job,
                           .master = head.master,
                           .chain = downloads_.has_patches() ? head.chain : std::nullopt,
                           .privacy = head.privacy}};
  round.rules.is_relayed = config_.is_relay;
  round.is_stopped = kind == OpenRound::Kind::kFinished && !config_.is_relay &&
                     !IsFinished(config_, head, store_.steering());
  round.head.config_changes = store_.steering().config;
  round.config = config_.task_config.At(round.number, round.head.config_changes);
  // A round that opens again keeps what it has encoded.
  const std::shared_ptr<const OpenRound> last = current_.Get();
  round.model = last != nullptr && last->version == round.version
                    ? last->model
                    : downloads_.Serve(evaluates, round.seed);
  return std::make_shared<const OpenRound>(std::move(round));
}

Status RoundOpener::Open(OpenRound::Kind kind) {
  const std::shared_ptr<const OpenRound> round = Describe(kind);
  if (const auto last = current_.Get(); last == nullptr || last->version != round->version)
    lost_.clear();
  current_.Publish(round);  // First, so that it is there for whoever the scheduler gives a task.

  std::set<uint64_t> versions;
  if (kind == OpenRound::Kind::kFinished) {
    scheduler_.Finish();
  } else {
    RETURN_IF_ERROR(OpenInScheduler(*round, versions));
  }
  on_opened_(round, versions);
  modes_.training->OnOpened();
  modes_.evaluation->OnOpened();
  return {};
}

// While the server evaluates alone, the scheduler has the next training round. It is not admitted,
// but asynchronous tasks live on in it.
Status RoundOpener::OpenInScheduler(const OpenRound& round, std::set<uint64_t>& versions) {
  RoundMode& mode = modes_.OfTasks(round, round.version);
  Scheduler::Opening opening{
      .version = round.version,
      .round = round.number,
      .rules = round.rules,
      .is_evaluation = round.is_evaluation(),
      .seed = Hash64(round.is_evaluation() ? "evaluation" : "training", round.seed)};
  if (const std::optional<double>& rate = config_.privacy.sampling_rate) {
    const uint32_t draw = SecretDraw::NumberAfter(store_.head()) - (round.is_evaluation() ? 1 : 0);
    opening.rounds_until_drawn = [draws = SecretDraw(store_.token_key(), *rate),
                                  draw](const std::string& client) {
      return draws.Next(client, draw) - draw - 1;
    };
  }
  RETURN_IF_ERROR(mode.Configure(opening));
  RETURN_IF_ERROR(ReadSpool(opening));
  if (mode.SpoolsUpdates()) NoteVanished(opening);

  versions.insert(opening.version);
  for (const auto& [version, tasks] : opening.earlier) versions.insert(version);
  scheduler_.Open(std::move(opening));
  for (const Absence& absence : lost_) scheduler_.NoteAbsence(round.version, absence);
  return {};
}

Status RoundOpener::ReadSpool(Scheduler::Opening& opening) {
  ASSIGN_OR_RETURN(const std::vector<Path> files, store_.SpooledFiles(opening.version));
  for (const Path& file : files) {
    const Result<SpooledUpdate> update = SpooledUpdate::Open(file);
    const Status whole = update.ok() ? update->Verify(config_.registry) : update.status();
    if (whole.ok()) {
      opening.accepted.emplace(update->participant().name, update->participant().update_id);
      continue;
    }
    if (whole.code() != StatusCode::kDataLoss) return whole;
    log_.error("dropped an accepted update, whose place goes out again: {}", whole.message());
    lost_.push_back({update.ok() ? update->participant().name : file.filename().string(), "damaged",
                     whole.message()});
    Discard(file);
  }
  return {};
}

// For a round that opens again: those whom it has acknowledged, and whose files are not there.
void RoundOpener::NoteVanished(const Scheduler::Opening& opening) {
  for (const std::string& client : scheduler_.Spooled(opening.version)) {
    if (opening.accepted.contains(client)) continue;
    const auto damaged = std::ranges::find_if(lost_, [&](const Absence& absence) {
      return absence.name == client || absence.name == SpoolFileName(client);
    });
    if (damaged != lost_.end()) {
      damaged->name = client;
      continue;
    }
    log_.error("the accepted update from {} has gone from {}, so its place goes out again", client,
               store_.SpoolFolder(opening.version).string());
    lost_.push_back({client, "damaged", "its file has gone from the spool"});
  }
}

}  // namespace fedpress
