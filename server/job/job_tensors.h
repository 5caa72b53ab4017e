// The job file's rules, applied to the model: each tensor's role and codec lists.

#ifndef FEDPRESS_SERVER_JOB_JOB_TENSORS_H_
#define FEDPRESS_SERVER_JOB_JOB_TENSORS_H_

#include <string>
#include <vector>

#include "compression/manifest.h"
#include "core/safetensors_format.h"
#include "server/job/job_config.h"

namespace fedpress {

struct CodecChoices {
  CodecList download;
  CodecList upload;
  std::optional<CodecSpec> patch;
};

struct JobTensors {
  // Fails for a rule that matches nothing, a role that a dtype cannot have, a non-finite value in
  // a tensor that would be averaged, or a model with nothing to train.
  static Result<JobTensors> Resolve(const JobConfig& config, const ModelView& model);

  // The codecs alone, for tensors whose roles are settled.
  static std::vector<CodecChoices> CodecsFor(const JobConfig& config,
                                             const std::vector<TensorSlot>& slots);

  std::vector<TensorSlot> slots;     // In order of name.
  std::vector<CodecChoices> codecs;  // One for each slot.
  std::vector<std::string> warnings;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_JOB_JOB_TENSORS_H_
