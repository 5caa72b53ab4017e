// Models on disk, in the safetensors format.

#ifndef FEDPRESS_SAFETENSORS_H_
#define FEDPRESS_SAFETENSORS_H_

#include <filesystem>

#include "fedpress/status.h"
#include "fedpress/tensor.h"

namespace fedpress {

// Reads a safetensors file, or all the shards that a checkpoint's index.json names. For another
// kind of model file the failure says what it is and how to convert it.
Result<Model> ReadSafetensors(const std::filesystem::path& path);

// Replaces `path` in one step, so that a reader or a crash never sees half a model.
Status WriteSafetensors(const Model& model, const std::filesystem::path& path);

}  // namespace fedpress

#endif  // FEDPRESS_SAFETENSORS_H_
