#include "core/safetensors_format.h"

#include <algorithm>
#include <set>
#include <vector>

#include <nlohmann/json.hpp>

#include "core/errors.h"
#include "core/text.h"

namespace fedpress {
namespace {

using Json = nlohmann::json;

constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.
constexpr int kMaxHeaderDepth = 8;
constexpr size_t kMaxTensors = 250'000;
constexpr size_t kMaxNameBytes = 4096;
constexpr std::string_view kMetadataKey = "__metadata__";

// The header's members. They are taken out of the parser one by one, since it would otherwise let
// a repeated key replace the first, and takes quadratic time over the members it keeps.
Result<std::map<std::string, Json>> ParseHeader(std::string_view text) {
  using Event = Json::parse_event_t;
  std::map<std::string, Json> members;
  std::string name;
  std::set<std::string> inner_keys;
  const auto take = [&](int depth, Event event, Json& value) {
    if (depth > kMaxHeaderDepth) throw std::invalid_argument("it is nested too deeply");
    if (event == Event::key && depth <= 2) {
      const auto& key = value.get_ref<const std::string&>();
      if (depth == 1 ? members.contains(key) : !inner_keys.insert(key).second) {
        throw std::invalid_argument(Quoted(key) + " occurs twice");
      }
      if (depth == 1) name = key;
      if (name.size() > kMaxNameBytes) {
        throw std::invalid_argument(
            fmt::format("a tensor's name may have {} bytes, got {}", kMaxNameBytes, name.size()));
      }
      if (members.size() > kMaxTensors) {
        throw std::invalid_argument(fmt::format("a model may have {} tensors", kMaxTensors));
      }
    }
    const bool ends =
        event == Event::value || event == Event::object_end || event == Event::array_end;
    if (depth != 1 || !ends) return true;
    members.emplace(name, value);
    inner_keys.clear();
    return false;
  };
  try {
    std::ignore = Json::parse(text, take);
  } catch (const Json::exception& error) {
    return InvalidArgument("the header is not valid JSON: {}", Quoted(error.what()));
  } catch (const std::invalid_argument& error) {
    return InvalidArgument("bad header: {}", error.what());
  }
  return members;
}

Result<Metadata> ParseMetadata(const Json& json) {
  const auto is_text = [](const Json& value) { return value.is_string(); };
  if (json.is_null()) return Metadata{};
  if (!json.is_object() || !std::all_of(json.begin(), json.end(), is_text)) {
    return InvalidArgument("{} must map strings to strings", kMetadataKey);
  }
  return json.get<Metadata>();
}

Result<Shape> ParseSizes(const Json& entry, const char* key) {
  const auto is_size = [](const Json& value) {
    return value.is_number_unsigned() && value.get<int64_t>() >= 0;
  };
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() ||
      !std::all_of(list->begin(), list->end(), is_size)) {
    return InvalidArgument("\"{}\" must be a list of whole numbers from 0", key);
  }
  return list->get<Shape>();
}

Result<TensorView> ParseEntry(const Json& entry, ByteView data) {
  const auto dtype = entry.find("dtype");
  if (dtype == entry.end() || !dtype->is_string()) return InvalidArgument("it has no dtype");
  ASSIGN_OR_RETURN(Shape shape, ParseSizes(entry, "shape"));
  ASSIGN_OR_RETURN(const Shape offsets, ParseSizes(entry, "data_offsets"));
  if (offsets.size() != 2 || offsets[0] > offsets[1]) {
    return InvalidArgument("\"data_offsets\" must be [begin, end]");
  }
  const auto begin = static_cast<uint64_t>(offsets[0]);
  const auto end = static_cast<uint64_t>(offsets[1]);
  if (end > data.size()) {
    return InvalidArgument("it ends at byte {} of only {}; the file is cut short", end,
                           data.size());
  }
  ASSIGN_OR_RETURN(TensorType type,
                   TensorType::Named(dtype->get<std::string>(), std::move(shape), end - begin));
  return TensorView{std::move(type), data.subspan(begin, end - begin)};
}

Status CheckCoverage(const ModelView& model, ByteView data) {
  std::vector<std::tuple<const std::byte*, size_t, std::string_view>> extents;
  extents.reserve(model.tensors.size());
  for (const auto& [name, tensor] : model.tensors) {
    extents.emplace_back(tensor.bytes.data(), tensor.bytes.size(), name);
  }
  std::ranges::sort(extents);
  size_t covered = 0;
  for (const auto& [start, size, name] : extents) {
    if (start != data.data() + covered) {
      return InvalidArgument(
          "tensor {} starts at byte {}, expected {}: no gap or overlap is allowed", Quoted(name),
          start - data.data(), covered);
    }
    covered += size;
  }
  if (covered != data.size()) {
    return InvalidArgument("{} bytes follow the last tensor", data.size() - covered);
  }
  return {};
}

uint64_t BitsPerElement(const TensorType& type) {
  return type.dtype() != DType::kOpaque ? 8 * SizeOf(type.dtype())
                                        : 8 * type.bytes() / std::max<uint64_t>(type.elements(), 1);
}

}  // namespace

Status CheckTensorCount(const ModelView& model) {
  if (model.tensors.size() <= kMaxTensors) return {};
  return InvalidArgument("a model may have {} tensors, got {}", kMaxTensors, model.tensors.size());
}

Result<ModelView> ParseSafetensors(ByteView file) {
  constexpr size_t kLengthBytes = sizeof(uint64_t);
  if (file.empty()) return InvalidArgument("the file is empty");
  if (file.size() <= kLengthBytes || AsText(file)[kLengthBytes] != '{') {
    return InvalidArgument("this is not a safetensors file");
  }
  const auto header_bytes = Load<uint64_t>(file);
  if (header_bytes > kMaxHeaderBytes) {
    return InvalidArgument("the header may have {} bytes, but claims {}", kMaxHeaderBytes,
                           header_bytes);
  }
  if (header_bytes > file.size() - kLengthBytes) {
    return InvalidArgument("the header needs {} bytes; the file is cut short", header_bytes);
  }
  ASSIGN_OR_RETURN(const auto members,
                   ParseHeader(AsText(file.subspan(kLengthBytes, header_bytes))));

  const ByteView data = file.subspan(kLengthBytes + header_bytes);
  ModelView model;
  for (const auto& [name, entry] : members) {
    if (name == kMetadataKey) {
      ASSIGN_OR_RETURN(model.metadata, ParseMetadata(entry));
    } else {
      ASSIGN_OR_RETURN(TensorView tensor,
                       Within(ParseEntry(entry, data), "tensor {}", Quoted(name)));
      model.tensors.emplace(name, std::move(tensor));
    }
  }
  RETURN_IF_ERROR(CheckTensorCount(model));
  RETURN_IF_ERROR(CheckCoverage(model, data));
  return model;
}

Result<SafetensorsLayout> SafetensorsLayout::Of(const std::map<std::string, TensorType>& types,
                                                const Metadata& metadata) {
  std::vector<const std::pair<const std::string, TensorType>*> order;
  order.reserve(types.size());
  for (const auto& entry : types) order.push_back(&entry);
  std::ranges::stable_sort(order, std::greater(),
                           [](const auto* entry) { return BitsPerElement(entry->second); });
  SafetensorsLayout layout;
  for (const auto* entry : order) {
    const auto& [name, type] = *entry;
    if (name == kMetadataKey) return InvalidArgument("a tensor cannot be named {}", kMetadataKey);
    layout.offsets[name] = std::exchange(layout.file_size, layout.file_size + type.bytes());
  }

  // Member by member and in order of name, since one JSON object of them all would take ten times
  // the memory of its text.
  std::string text = "{";
  const auto add_member = [&text](std::string_view name, const Json& value) {
    text += fmt::format("{}{}:{}", text.size() > 1 ? "," : "", Json(name).dump(), value.dump());
  };
  const auto add_tensor = [&](const auto& entry) {
    const auto& [name, type] = entry;
    const uint64_t begin = layout.offsets.at(name);
    add_member(name, {{"dtype", type.dtype_name()},
                      {"shape", type.shape()},
                      {"data_offsets", {begin, begin + type.bytes()}}});
  };
  try {
    const auto after_metadata = types.lower_bound(std::string(kMetadataKey));
    std::for_each(types.begin(), after_metadata, add_tensor);
    if (!metadata.empty()) add_member(kMetadataKey, metadata);
    std::for_each(after_metadata, types.end(), add_tensor);
    text += '}';
  } catch (const Json::exception& error) {
    return InvalidArgument("tensor names and metadata must be UTF-8: {}", error.what());
  }
  text.resize((text.size() + 7) / 8 * 8, ' ');
  if (text.size() > kMaxHeaderBytes) {
    return InvalidArgument("the header may have {} bytes, but needs {}", kMaxHeaderBytes,
                           text.size());
  }
  const uint64_t length = text.size();
  layout.header = std::string(AsText(BytesOf(length))) + text;
  for (auto& [name, offset] : layout.offsets) offset += layout.header.size();
  layout.file_size += layout.header.size();
  return layout;
}

}  // namespace fedpress
