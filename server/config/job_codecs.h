// Which codecs a job offers for each tensor, by its rules and its budget.

#ifndef FEDPRESS_SERVER_CONFIG_JOB_CODECS_H_
#define FEDPRESS_SERVER_CONFIG_JOB_CODECS_H_

#include <string>
#include <vector>

#include "server/config/job_tensors.h"

namespace fedpress {

// `rules` has each tensor's first, or null.
JobCodecs CodecsByRules(const JobConfig& config, const std::vector<TensorSlot>& slots,
                        const std::vector<const LayerRule*>& rules);

std::vector<std::string> WarningsOnBudget(const JobConfig& config, const JobCodecs& codecs);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_CONFIG_JOB_CODECS_H_
