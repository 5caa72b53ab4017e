#include "fedpress/safetensors.h"

#include <algorithm>

#include "core/errors.h"
#include "core/model_file.h"

namespace fedpress {

Result<Model> ReadSafetensors(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const MappedModel mapped, MapModel(path));
  Model model{.metadata = mapped.metadata};
  for (const auto& [name, view] : mapped.tensors) {
    Tensor tensor(view.type);
    Copy(view.bytes, tensor.bytes());
    model.tensors.emplace(name, std::move(tensor));
  }
  return model;
}

Status WriteSafetensors(const Model& model, const std::filesystem::path& path) {
  std::map<std::string, TensorType> types;
  for (const auto& [name, tensor] : model.tensors) types.emplace(name, tensor.type());
  ASSIGN_OR_RETURN(ModelWriter writer, ModelWriter::Create(path, std::move(types), model.metadata));
  for (const auto& [name, tensor] : model.tensors) {
    RETURN_IF_ERROR(writer.Write(name, {tensor.type(), tensor.bytes()}));
  }
  return writer.draft().Publish();
}

}  // namespace fedpress
