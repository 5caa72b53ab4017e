#include "core/model_file.h"

#include <algorithm>
#include <set>

#include <nlohmann/json.hpp>

#include "core/errors.h"
#include "core/foreign_formats.h"
#include "core/numeric.h"
#include "core/text.h"

namespace fedpress {
namespace {

constexpr size_t kMaxIndexBytes = 100'000'000;
constexpr size_t kConversionElements = 1 << 16;

Status AddFile(const Path& path, MappedModel& model) {
  ASSIGN_OR_RETURN(const File file, File::Open(path));
  ASSIGN_OR_RETURN(Mapping mapping, file.Map());
  Result<ModelView> part = ParseSafetensors(mapping.bytes);
  if (!part.ok()) {
    const std::string advice = DescribeForeignFormat(path, mapping.bytes);
    return InvalidArgument("{}: {}", path.string(),
                           advice.empty() ? part.status().message() : advice);
  }
  model.tensors.merge(part->tensors);
  if (!part->tensors.empty()) {
    return InvalidArgument("{}: tensor {} is in an earlier file too", path.string(),
                           Quoted(part->tensors.begin()->first));
  }
  model.metadata.merge(part->metadata);
  model.mappings.push_back(std::move(mapping));
  model.files.push_back(path);
  return CheckTensorCount(model);
}

// A sharded checkpoint's index is {"weight_map": {"tensor name": "shard file", ...}}.
Status AddShards(const Path& index, MappedModel& model) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(index, kMaxIndexBytes));
  std::map<std::string, std::string> shard_of;
  try {
    nlohmann::json::parse(text).at("weight_map").get_to(shard_of);
  } catch (const nlohmann::json::exception& error) {
    const std::string advice = DescribeForeignFormat(index, AsBytes(text));
    if (!advice.empty()) return InvalidArgument("{}: {}", index.string(), advice);
    return InvalidArgument("{}: expected a checkpoint index with a \"weight_map\": {}",
                           index.string(), Quoted(error.what()));
  }
  std::set<std::string> opened;
  for (const auto& [name, shard] : shard_of) {
    if (opened.insert(shard).second) RETURN_IF_ERROR(AddFile(index.parent_path() / shard, model));
    if (!model.tensors.contains(name)) {
      return InvalidArgument("{}: tensor {} is not in {}", index.string(), Quoted(name),
                             Quoted(shard));
    }
  }
  return {};
}

}  // namespace

Result<MappedModel> MapModel(std::span<const Path> paths) {
  MappedModel model;
  for (const Path& path : paths) {
    const bool is_index = Lowercase(path.extension().string()) == ".json";
    RETURN_IF_ERROR(is_index ? AddShards(path, model) : AddFile(path, model));
  }
  return model;
}

Result<ModelWriter> ModelWriter::Create(const Path& path, std::map<std::string, TensorType> types,
                                        const Metadata& metadata) {
  ASSIGN_OR_RETURN(SafetensorsLayout layout, SafetensorsLayout::Of(types, metadata));
  ASSIGN_OR_RETURN(DraftFile draft, DraftFile::Create(path));
  RETURN_IF_ERROR(draft.file().Allocate(layout.file_size));
  RETURN_IF_ERROR(draft.file().WriteAt(0, AsBytes(layout.header)));
  std::vector<Place> places;
  places.reserve(types.size());
  while (!types.empty()) {
    auto tensor = types.extract(types.begin());
    const uint64_t offset = layout.offsets.at(tensor.key());
    places.push_back({std::move(tensor.key()), tensor.mapped().dtype(), offset});
  }
  return ModelWriter(std::move(draft), std::move(places));
}

Status ModelWriter::Write(const std::string& name, uint64_t first, DType dtype,
                          ByteView values) const {
  const auto place = std::ranges::lower_bound(places_, name, {}, &Place::name);
  if (place == places_.end() || place->name != name)
    return Internal("the file has no place for tensor {}", Quoted(name));
  const DType stored = place->dtype;
  uint64_t offset = place->offset + first * SizeOf(stored);
  if (dtype == stored) return draft_.file().WriteAt(offset, values);
  thread_local Buffer converted;
  while (!values.empty()) {
    const size_t count = std::min(values.size() / SizeOf(dtype), kConversionElements);
    Convert(dtype, values.first(count * SizeOf(dtype)), stored,
            converted.Reset(count * SizeOf(stored)));
    RETURN_IF_ERROR(draft_.file().WriteAt(offset, converted.bytes()));
    offset += converted.size();
    values = values.subspan(count * SizeOf(dtype));
  }
  return {};
}

}  // namespace fedpress
