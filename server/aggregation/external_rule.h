// Running a user's own rule. docs/algorithms.md describes the folder that it is given.

#ifndef FEDPRESS_SERVER_AGGREGATION_EXTERNAL_RULE_H_
#define FEDPRESS_SERVER_AGGREGATION_EXTERNAL_RULE_H_

#include <functional>

#include "server/aggregation/fold.h"

namespace fedpress {

struct ExternalResult {
  MappedModel trainable;  // Checked against the job's tensors.

  // The files of the rule's state folder, each as a tensor of bytes under its path.
  MappedModel state;
};

// Fails with kUnavailable if the command or what it wrote is at fault.
Result<ExternalResult> RunExternalRule(const Command& command, const FoldInput& input,
                                       uint32_t round, const Path& scratch_parent, ThreadPool& pool,
                                       const std::function<bool()>& keep_waiting);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_AGGREGATION_EXTERNAL_RULE_H_
