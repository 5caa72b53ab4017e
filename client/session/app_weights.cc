#include "client/session/app_weights.h"

#include <algorithm>
#include <set>

#include "core/errors.h"
#include "core/text.h"

namespace fedpress::internal {

std::vector<TensorInfo> DescribeTensors(const Manifest& manifest) {
  std::vector<TensorInfo> tensors;
  for (const ManifestEntry& entry : manifest) {
    for (const std::string& name : entry.Names()) {
      tensors.push_back({name, entry.type, entry.role, entry.download->text, entry.upload->text,
                         entry.patch ? entry.patch->text : "",
                         name == entry.name ? "" : entry.name});
    }
  }
  std::ranges::sort(tensors, {}, &TensorInfo::name);
  return tensors;
}

Status CheckFitsJob(const std::map<std::string, TensorType>& types, const Manifest& manifest) {
  std::set<std::string> matched;
  std::vector<std::string> missing;
  for (const ManifestEntry& entry : manifest) {
    const size_t matched_before = matched.size();
    for (const std::string& name : entry.Names()) {
      const auto found = types.find(name);
      if (found == types.end()) continue;
      matched.insert(name);
      const TensorType& type = found->second;
      const bool converts = IsFloating(type.dtype()) && IsFloating(entry.type.dtype()) &&
                            type.shape() == entry.type.shape();
      if (type != entry.type && !converts && entry.role != Role::kLocal) {
        return InvalidArgument("tensor {}: expected {}, got {}", Quoted(name),
                               entry.type.ToString(), type.ToString());
      }
    }
    if (entry.IsUploaded() && matched.size() == matched_before) missing.push_back(entry.name);
  }
  for (const auto& [name, type] : types) {
    if (matched.contains(name)) continue;
    return InvalidArgument("the job has no tensor {}{}", Quoted(name), Suggestion(name, missing));
  }
  if (missing.empty()) return {};
  return InvalidArgument(
      "tensor {} is missing{}", Quoted(missing[0]),
      missing.size() > 1 ? fmt::format(", and {} more", missing.size() - 1) : "");
}

Status CheckFitsJob(const Model& weights, const Manifest& manifest) {
  std::map<std::string, TensorType> types;
  for (const auto& [name, tensor] : weights.tensors) types.emplace(name, tensor.type());
  return CheckFitsJob(types, manifest);
}

Result<const Tensor*> TrainedTensor(const TensorSlot& slot, const Model& weights) {
  const std::vector<const Tensor*> tensors = TensorsOf(slot, weights);
  for (const Tensor* tensor : tensors) {
    if (tensor->bytes().data() != tensors[0]->bytes().data() &&
        AsText(tensor->bytes()) != AsText(tensors[0]->bytes())) {
      return InvalidArgument("the job ties it to {}, but the values differ",
                             Quoted(Joined(slot.aliases)));
    }
  }
  return tensors.at(0);
}

}  // namespace fedpress::internal
