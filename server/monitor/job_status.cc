#include "server/monitor/job_status.h"

#include <algorithm>
#include <utility>

#include <nlohmann/json.hpp>

#include "core/errors.h"
#include "server/config/job_plan.h"
#include "server/modes/best_model.h"

namespace fedpress {

Status JobStatus::Refresh(const JobConfig& config) {
  ASSIGN_OR_RETURN(std::optional<LiveStatus> server, ReadLiveStatus(config.state_dir));
  ASSIGN_OR_RETURN(
      const std::optional<Snapshot> snapshot,
      server ? Snapshot::ReadCommitsOnly(config.state_dir) : Snapshot::Read(config.state_dir));
  if (!snapshot) *this = {};
  live = std::move(server);
  // A running server may have been given other settings than the file has.
  const bool is_served = live && live->rounds > 0;
  rounds = is_served ? live->rounds : config.rounds;
  if (!snapshot) return {};

  const Commit& head = snapshot->head;
  started = true;
  rounds = std::max(rounds, head.record.round);
  ASSIGN_OR_RETURN(const Steering steering, snapshot->ReadSteering());
  const bool has_ended = IsFinished(config, head, steering);
  finished = is_served && (live->finished || rounds != config.rounds) ? live->finished : has_ended;
  ASSIGN_OR_RETURN(const bool has_marker, IsPresent(config.state_dir / kStoppedFile));
  is_stopped = has_marker && !has_ended;
  finished = finished && !is_stopped;
  early_stop.reset();
  if (HasStoppedEarly(config, head)) early_stop = DescribeEarlyStop(config.evaluation, head);
  if (HasHookStopped(config, steering)) early_stop = "the on_round hook has asked for it";
  has_spent_budget = HasSpentBudget(config, head);
  privacy = head.privacy;
  budget = config.privacy.epsilon;
  best = head.best;
  rollbacks = head.rollbacks;
  history.resize(head.record.round);
  hashes_.resize(history.size());
  uint32_t above = head.record.round + 1;  // The rounds from this one on are in place.
  const auto mark_lost_above = [&](uint32_t round) {
    while (--above > round) {
      history[above - 1] = {.round = above, .is_lost = true};
      hashes_[above - 1].clear();
    }
  };
  bool is_known = false;  // Whether an earlier call has read all the older rounds.
  Status walked = snapshot->WalkHistory([&](const StoredFile& file, const Commit& commit) {
    const uint32_t round = commit.record.round;
    mark_lost_above(round);
    is_known = round == 0 || hashes_.at(round - 1) == file.sha256;
    if (is_known) return false;
    hashes_[round - 1] = file.sha256;
    history[round - 1] = RoundSummary::Of(commit);
    return true;
  });
  if (!is_known) mark_lost_above(0);
  if (!walked.ok()) hashes_.clear();
  return walked;
}

std::string_view JobStatus::State() const {
  if (finished) return "finished";
  if (live && !is_stopped) return live->paused ? "paused" : "running";
  return started ? "stopped" : "new";
}

Traffic JobStatus::TotalTraffic() const {
  Traffic total;
  for (const RoundSummary& round : history) {
    total += round.traffic;
    if (round.evaluation) total += round.evaluation->traffic;
  }
  return total;
}

nlohmann::ordered_json JsonWithoutHistory(const JobStatus& status) {
  nlohmann::ordered_json json = {
      {"state", status.State()}, {"round", status.history.size()}, {"rounds", status.rounds}};
  if (const auto& live = status.live) {
    json["server"] = {{"address", live->address},
                      {"updates", live->updates},
                      {"updates_wanted", live->updates_wanted},
                      {"waiting_clients", live->waiting_clients},
                      {"waiting_for", live->waiting_for},
                      {"evaluating", live->evaluating}};
  }
  if (const auto& best = status.best)
    json["best"] = {{"round", best->round}, {"metric", best->metric}, {"value", best->value}};
  if (status.published) json["published_round"] = *status.published;
  if (status.early_stop) json["stopped_early"] = true;
  if (status.is_stopped) json["stopped_by_admin"] = true;
  if (const auto& privacy = status.privacy) {
    json["epsilon"] = privacy->epsilon;
    json["privacy"] = {{"delta", privacy->delta},
                       {"noise_multiplier", privacy->noise_multiplier},
                       {"clip_norm", privacy->clip_norm},
                       {"rounds_charged", privacy->rounds_charged},
                       {"budget_spent", status.has_spent_budget}};
    if (status.budget) json["privacy"]["budget"] = *status.budget;
  }
  for (const Rollback& rollback : status.rollbacks) {
    json["rollbacks"].push_back({{"number", rollback.number},
                                 {"at", rollback.at},
                                 {"from_round", rollback.from_round},
                                 {"to_round", rollback.to_round}});
  }
  return json;
}

}  // namespace fedpress
