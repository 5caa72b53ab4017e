// The job file's rules, applied to the model: each tensor's role and codec lists.

#ifndef FEDPRESS_SERVER_CONFIG_JOB_TENSORS_H_
#define FEDPRESS_SERVER_CONFIG_JOB_TENSORS_H_

#include <string>
#include <vector>

#include "compression/manifest.h"
#include "core/safetensors_format.h"
#include "server/config/job_config.h"

namespace fedpress {

struct CodecChoices {
  CodecList download;
  CodecList upload;
  std::optional<CodecSpec> patch;
  std::optional<CodecSpec> fallback_patch;  // Under a budget, for clients that lack `lowrank`.
};

// Each tensor's choices. Tensors with the same rule, role and kind of size share theirs.
struct JobCodecs {
  const CodecChoices& operator[](size_t position) const { return distinct[index_of[position]]; }

  std::vector<CodecChoices> distinct;
  std::vector<uint32_t> index_of;  // By the tensor's position.
  double bytes_over_budget = 0;    // In an upload or a patch.
};

// Whether a job without layer rules would train this tensor of the model.
bool IsTrainableByDefault(const std::string& name, const ModelView& model);

struct JobTensors {
  // Fails for a rule that matches nothing, a role that a dtype cannot have, a non-finite value in
  // a tensor that would be averaged, or a model with nothing to train.
  static Result<JobTensors> Resolve(const JobConfig& config, const ModelView& model);

  // The codecs alone, for tensors whose roles are settled.
  static JobCodecs CodecsFor(const JobConfig& config, const std::vector<TensorSlot>& slots);

  std::vector<TensorSlot> slots;  // In order of name.
  JobCodecs codecs;
  std::vector<std::string> warnings;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_CONFIG_JOB_TENSORS_H_
