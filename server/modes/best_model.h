// Choosing the best model, and counting evaluations against patience.

#ifndef FEDPRESS_SERVER_MODES_BEST_MODEL_H_
#define FEDPRESS_SERVER_MODES_BEST_MODEL_H_

#include <optional>
#include <string>

#include "server/config/job_config.h"
#include "server/storage/records.h"

namespace fedpress {

// Fails if `metrics` lack the one by which the best model is chosen.
Status CheckHasBestMetric(const EvaluationConfig& config, const Metrics& metrics);

// The best model once the head has these metrics, and what counts against patience without one.
std::optional<BestModel> ChooseBest(const EvaluationConfig& config, const Commit& head,
                                    const Metrics& metrics);
std::optional<FruitlessSearch> CountIfFruitless(const EvaluationConfig& config, const Commit& head,
                                                const Metrics& metrics);

// Why patience has run out, as in "loss has not improved since round 4". It must have.
std::string DescribeEarlyStop(const EvaluationConfig& config, const Commit& head);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_MODES_BEST_MODEL_H_
