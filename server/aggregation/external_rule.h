// Running a user's own rule. docs/guides/algorithms.md describes the folder that it is given.

#ifndef FEDPRESS_SERVER_AGGREGATION_EXTERNAL_RULE_H_
#define FEDPRESS_SERVER_AGGREGATION_EXTERNAL_RULE_H_

#include <functional>

#include "server/aggregation/fold.h"

namespace fedpress {

struct ExternalResult {
  MappedModel next;  // The trainable tensors and the payloads, checked against the job's.

  // The files of the rule's state folder, each as a tensor of bytes under its path.
  MappedModel state;
};

// A command or a hook.
struct ExternalRule {
  std::string name;  // These two are for messages.
  std::string duty;
  std::function<Status(const Path& folder)> run;
};

// Fails with kUnavailable if what the rule has written is at fault.
Result<ExternalResult> RunExternalRule(const ExternalRule& rule, const FoldInput& input,
                                       uint32_t round, const Path& scratch_parent,
                                       ThreadPool& pool);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_AGGREGATION_EXTERNAL_RULE_H_
