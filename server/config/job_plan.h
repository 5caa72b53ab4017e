// What comes next for a job, by its file and its newest commit.

#ifndef FEDPRESS_SERVER_CONFIG_JOB_PLAN_H_
#define FEDPRESS_SERVER_CONFIG_JOB_PLAN_H_

#include "server/config/job_config.h"
#include "server/storage/records.h"

namespace fedpress {

// The head has a best model, and it was chosen by the metric and the goal that the job has now.
inline bool HasComparableBest(const EvaluationConfig& config, const Commit& head) {
  return head.best && head.best->metric == config.best_metric &&
         head.best->higher_is_better == config.higher_is_better;
}

// The evaluations since the search for a best model began, if none has given the job's metric.
inline uint32_t FruitlessEvaluations(const EvaluationConfig& config, const Commit& head) {
  const std::optional<FruitlessSearch>& search = head.fruitless_search;
  const bool is_this_search = search && search->metric == config.best_metric &&
                              search->higher_is_better == config.higher_is_better;
  return is_this_search ? search->evaluations : 0;
}

// There has been no better model for evaluation.patience evaluations.
inline bool HasStoppedEarly(const JobConfig& config, const Commit& head) {
  const EvaluationConfig& evaluation = config.evaluation;
  const uint32_t no_better = HasComparableBest(evaluation, head)
                                 ? head.best->evaluations_since
                                 : FruitlessEvaluations(evaluation, head);
  return evaluation.patience && no_better >= *evaluation.patience;
}

// Another round could pass privacy.epsilon.
inline bool HasSpentBudget(const JobConfig& config, const Commit& head) {
  return head.record.round < config.rounds && config.privacy.epsilon && head.privacy &&
         head.privacy->next_epsilon > *config.privacy.epsilon;
}

// Raising job.rounds continues such a job.
inline bool HasHookStopped(const JobConfig& config, const Steering& steering) {
  return steering.stopped_short_of >= config.rounds;
}

inline bool NeedsTraining(const JobConfig& config, const Commit& head, const Steering& steering) {
  return head.record.round < config.rounds && !HasStoppedEarly(config, head) &&
         !HasSpentBudget(config, head) && !HasHookStopped(config, steering);
}

inline bool NeedsEvaluation(const JobConfig& config, const Commit& head, const Steering& steering) {
  const EvaluationConfig& evaluation = config.evaluation;
  const uint32_t round = head.record.round;
  const bool is_due = round >= config.rounds || HasSpentBudget(config, head) ||
                      HasHookStopped(config, steering) ||
                      (evaluation.every > 0 && round % evaluation.every == 0);
  return evaluation.IsOn() && round > 0 && is_due && !head.record.evaluation;
}

inline bool IsFinished(const JobConfig& config, const Commit& head, const Steering& steering) {
  return !NeedsTraining(config, head, steering) && !NeedsEvaluation(config, head, steering);
}

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_CONFIG_JOB_PLAN_H_
