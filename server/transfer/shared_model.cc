#include "server/transfer/shared_model.h"

#include <algorithm>

namespace fedpress {

SharedModel::SharedModel(const MappedModel& model, const MappedModel& overlay) {
  const auto index = std::make_shared<Index>();
  for (const auto& [name, tensor] : model.tensors) index->names += name;
  index->names.shrink_to_fit();
  index->entries.reserve(model.tensors.size());
  std::string_view names = index->names;
  for (const auto& [name, own] : model.tensors) {
    const auto other = overlay.tensors.find(name);
    const TensorView& tensor = other != overlay.tensors.end() ? other->second : own;
    index->entries.push_back({names.substr(0, name.size()), {tensor.type.dtype(), tensor.bytes}});
    names.remove_prefix(name.size());
  }
  index->mappings = model.mappings;
  index->mappings.insert(index->mappings.end(), overlay.mappings.begin(), overlay.mappings.end());
  index->checksums = model.checksums;
  index->checksums.Add(overlay.checksums);
  index_ = index;
}

std::optional<SharedModel::Values> SharedModel::Find(std::string_view name) const {
  const auto found = std::ranges::lower_bound(index_->entries, name, {}, &Entry::name);
  if (found == index_->entries.end() || found->name != name) return std::nullopt;
  return found->values;
}

}  // namespace fedpress
