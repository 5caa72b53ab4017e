#include "core/model_file.h"

#include <algorithm>
#include <optional>
#include <set>

#include "core/errors.h"
#include "core/foreign_formats.h"
#include "core/hash.h"
#include "core/json_scanner.h"
#include "core/numeric.h"
#include "core/text.h"
#include "core/text_file.h"

namespace fedpress {
namespace {

constexpr size_t kMaxIndexBytes = 100'000'000;
constexpr int kMaxIndexDepth = 64;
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
Result<std::map<std::string, std::string>> ParseIndex(std::string_view text) {
  using Kind = JsonToken::Kind;
  Status malformed = InvalidArgument(
      R"(expected a checkpoint index, whose "weight_map" names a file for each tensor)");
  std::optional<std::map<std::string, std::string>> shard_of;
  bool is_in_map = false;
  std::string name;
  const auto take = [&](const JsonToken& token) -> Status {
    if (token.depth == 0) return token.kind == Kind::kList ? malformed : Status();
    if (token.depth == 1 && token.kind == Kind::kKey) {
      is_in_map = token.text == "weight_map";
    } else if (!is_in_map || token.kind == Kind::kEnd) {
      return {};
    } else if (token.depth == 1) {
      if (token.kind != Kind::kObject) return malformed;
      shard_of.emplace();
    } else if (token.text.size() > kMaxTensorNameBytes) {
      return InvalidArgument("a name may have {} bytes, got {}", kMaxTensorNameBytes,
                             token.text.size());
    } else if (token.kind == Kind::kKey) {
      name = token.text;
    } else {
      if (token.kind != Kind::kText) return malformed;
      (*shard_of)[name] = token.text;
      if (shard_of->size() > kMaxTensors)
        return InvalidArgument("a model may have {} tensors", kMaxTensors);
    }
    return {};
  };
  RETURN_IF_ERROR(ScanJson(text, "the checkpoint index", kMaxIndexDepth, take));
  if (!shard_of) return malformed;
  return *std::move(shard_of);
}

Result<std::map<std::string, std::string>> ReadIndex(const Path& index) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(index, kMaxIndexBytes));
  auto shard_of = ParseIndex(text);
  if (shard_of.ok()) return shard_of;
  const std::string advice = DescribeForeignFormat(index, AsBytes(text));
  if (!advice.empty()) return InvalidArgument("{}: {}", index.string(), advice);
  RETURN_IF_ERROR(CheckEncoding(text, index, "JSON"));
  return Within(shard_of.status(), "{}", index.string());
}

Status AddShards(const Path& index, MappedModel& model) {
  ASSIGN_OR_RETURN(const auto shard_of, ReadIndex(index));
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

void Checksums::Take(const Path& file, const Mapping& mapping) {
  entries_.push_back({file, mapping, Hash64(mapping.bytes)});
}

void Checksums::Add(const Checksums& others) {
  entries_.insert(entries_.end(), others.entries_.begin(), others.entries_.end());
}

Status Checksums::Check() const {
  for (const auto& [file, mapping, checksum] : entries_) {
    if (Hash64(mapping.bytes) != checksum)
      return DataLoss("{} was damaged while it was in use", file.string());
  }
  return {};
}

Result<MappedModel> MapModel(std::span<const Path> paths) {
  MappedModel model;
  for (const Path& path : paths) {
    const bool is_index = Lowercase(path.extension().string()) == ".json";
    RETURN_IF_ERROR(is_index ? AddShards(path, model) : AddFile(path, model));
  }
  return model;
}

Result<ModelWriter> ModelWriter::Create(const Path& path, std::map<std::string, TensorType> types,
                                        const Metadata& metadata, Access access) {
  ASSIGN_OR_RETURN(SafetensorsLayout layout, SafetensorsLayout::Of(types, metadata));
  ASSIGN_OR_RETURN(DraftFile draft, DraftFile::Create(path, access));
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
