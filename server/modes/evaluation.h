// Evaluating on the server, and choosing the best model.

#ifndef FEDPRESS_SERVER_MODES_EVALUATION_H_
#define FEDPRESS_SERVER_MODES_EVALUATION_H_

#include <optional>
#include <set>
#include <string>

#include "server/config/job_config.h"
#include "server/storage/store.h"

namespace fedpress {

// What evaluation.command has printed, or the evaluate hook has returned.
struct ServerMetrics {
  // What an operator should hear of it, or "".
  std::string Warning(const EvaluationConfig& config) const;

  Metrics finite;
  std::set<std::string> left_out;  // Those that are NaN or infinite.
};

// Gives the head's model to evaluation.command.
Result<ServerMetrics> EvaluateByCommand(const Command& command, const Store& store,
                                        const std::function<bool()>& keep_waiting);

// The same for the evaluate hook. Fails with kCancelled if that has not answered.
Result<ServerMetrics> EvaluateByHook(HookChannel& hooks, const Store& store,
                                     const std::function<bool()>& keep_waiting);

// Where a hook finds the head's model, and how that differs from an export. Nothing is copied.
nlohmann::json ModelForHook(const Store& store);

// The metrics by which the model may be chosen as the best. Where the command has failed, or has
// left a metric out, the clients' metric of the same name does not stand in for its.
Metrics DecidingMetrics(const Evaluation& evaluation, const ServerMetrics& printed);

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

#endif  // FEDPRESS_SERVER_MODES_EVALUATION_H_
