// Evaluating on the server.

#ifndef FEDPRESS_SERVER_MODES_EVALUATION_H_
#define FEDPRESS_SERVER_MODES_EVALUATION_H_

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

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_MODES_EVALUATION_H_
