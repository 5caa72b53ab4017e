// Evaluating on the server, and choosing the best model.

#ifndef FEDPRESS_SERVER_EVALUATION_H_
#define FEDPRESS_SERVER_EVALUATION_H_

#include <optional>

#include "server/job_parts.h"

namespace fedpress {

// Gives the head's model to evaluation.command, and returns the metrics that it prints.
Result<Metrics> EvaluateOnServer(const JobParts& parts, const KeepWaiting& keep_waiting);

// Fails if `metrics` lack the one by which the best model is chosen.
Status CheckHasBestMetric(const EvaluationConfig& config, const Metrics& metrics);

// The best model once the head has these metrics.
std::optional<BestModel> ChooseBest(const EvaluationConfig& config, const Commit& head,
                                    const Metrics& metrics);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_EVALUATION_H_
