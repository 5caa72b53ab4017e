#include "client/app_weights.h"

#include <set>
#include <vector>

#include "core/errors.h"
#include "core/text.h"

namespace fedpress::internal {

Status CheckFitsJob(const Model& weights, const Manifest& manifest) {
  std::set<std::string_view> known;
  std::vector<std::string> missing;
  for (const ManifestEntry& entry : manifest) {
    known.insert(entry.name);
    const auto found = weights.tensors.find(entry.name);
    if (found == weights.tensors.end()) {
      if (entry.IsUploaded()) missing.push_back(entry.name);
      continue;
    }
    const TensorType& type = found->second.type();
    const bool converts = IsFloating(type.dtype()) && IsFloating(entry.type.dtype()) &&
                          type.shape() == entry.type.shape();
    if (type != entry.type && !converts && entry.role != Role::kLocal) {
      return InvalidArgument("tensor {}: expected {}, got {}", Quoted(entry.name),
                             entry.type.ToString(), type.ToString());
    }
  }
  for (const auto& [name, tensor] : weights.tensors) {
    if (known.contains(name)) continue;
    return InvalidArgument("the job has no tensor {}{}", Quoted(name), Suggestion(name, missing));
  }
  if (missing.empty()) return {};
  return InvalidArgument(
      "tensor {} is missing{}", Quoted(missing[0]),
      missing.size() > 1 ? fmt::format(", and {} more", missing.size() - 1) : "");
}

}  // namespace fedpress::internal
