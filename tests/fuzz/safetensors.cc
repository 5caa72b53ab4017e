// Model files. Whatever is read can be written again.

#include "core/foreign_formats.h"
#include "core/safetensors_format.h"
#include "tests/fuzz/fuzz.h"

namespace fedpress {

void Fuzz(ByteView input) {
  const Result<ModelView> model = ParseSafetensors(input);
  if (!model.ok()) {
    DescribeForeignFormat("model", input);
    return;
  }
  std::map<std::string, TensorType> types;
  for (const auto& [name, tensor] : model->tensors) {
    Require(tensor.bytes.size() == tensor.type.bytes());
    types.emplace(name, tensor.type);
  }
  const SafetensorsLayout layout = *SafetensorsLayout::Of(types, model->metadata);
  std::string file = layout.header;
  file.resize(layout.file_size);
  Require(ParseSafetensors(AsBytes(file))->tensors.size() == types.size());
}

std::vector<std::string> Seeds() {
  const SafetensorsLayout layout =
      *SafetensorsLayout::Of({{"w", *TensorType::Of(DType::kBF16, {2, 3})},
                              {"n", *TensorType::Of(DType::kI64, {})},
                              {"o", *TensorType::Named("F8_E4M3", {2}, 2)}},
                             {{"format", "pt"}});
  return {layout.header + std::string(layout.file_size - layout.header.size(), 'x')};
}

}  // namespace fedpress
