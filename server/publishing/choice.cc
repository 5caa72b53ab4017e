#include "server/publishing/choice.h"

#include "compression/publication.h"
#include "core/errors.h"
#include "server/config/job_plan.h"

namespace fedpress {

PublishPolicy PolicyOf(const PublishConfig& config, const JobRecord& job) {
  return config.model.value_or(job.publishes.value_or(false) ? PublishPolicy::kNewest
                                                             : PublishPolicy::kNone);
}

Result<Checkpoint> ChoosePublished(const PublishConfig& config, const JobRecord& job,
                                   const Checkpoints& checkpoints, bool is_finished,
                                   const PublishedRecord& last) {
  const PublishPolicy policy = PolicyOf(config, job);
  if (policy == PublishPolicy::kNone)
    return NotFound("the job publishes no model; its owner can set publish.model");
  const bool has_last = !last.models.empty() && last.policy == NameOf(policy);
  if (policy == PublishPolicy::kPicked) {
    if (has_last) return last.models.front();
    return NotFound("no model is published yet: an admin has picked none");
  }
  // Neither the end of the job nor a rollback waits for the interval.
  const bool is_too_soon =
      config.interval.count() > 0 && UnixMilliseconds() < last.changed_ms + config.interval.count();
  if (has_last && is_too_soon && !is_finished && last.rollbacks == checkpoints.rollbacks)
    return last.models.front();
  if (policy == PublishPolicy::kNewest) return checkpoints.newest;
  if (checkpoints.best) return *checkpoints.best;
  return NotFound("no model is published yet: the job publishes its best, and has evaluated none");
}

Result<std::optional<uint32_t>> PublishedRound(const JobConfig& config, const Snapshot& snapshot) {
  // As the server does, this starts afresh if the record is damaged.
  const Result<PublishedRecord> last = PublishedFolder(snapshot.folder).Read();
  if (!last.ok() && !IsLoss(last.status())) return last.status();
  ASSIGN_OR_RETURN(const Steering steering, snapshot.ReadSteering());
  const Result<Checkpoint> chosen = ChoosePublished(
      config.publish, snapshot.job, Checkpoints::Of(snapshot.head),
      IsFinished(config, snapshot.head, steering), last.ok() ? *last : PublishedRecord());
  return chosen.ok() ? std::optional(chosen->round) : std::nullopt;
}

}  // namespace fedpress
