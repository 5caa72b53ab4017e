#include "core/safetensors_format.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include <nlohmann/json.hpp>

#include "core/errors.h"
#include "core/json_scanner.h"
#include "core/text.h"

namespace fedpress {
namespace {

using Json = nlohmann::json;

constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.
constexpr int kMaxHeaderDepth = 8;
constexpr size_t kMaxMetadataEntries = 1'000'000;
constexpr std::string_view kMetadataKey = "__metadata__";

// Gathers one tensor's entry from the tokens inside it. Fields that it does not know are skipped.
class EntryReader {
 public:
  Status Take(const JsonToken& token) {
    if (token.kind == JsonToken::Kind::kKey && token.depth == 2) {
      field_ = static_cast<Field>(std::ranges::find(kFields, token.text) - kFields.begin());
      if (field_ != kUnknown && std::exchange(is_seen_.at(field_), true))
        return InvalidArgument("{} occurs twice", Quoted(token.text));
      return {};
    }
    if (field_ == kUnknown || token.kind == JsonToken::Kind::kEnd) return {};
    if (field_ == kDType) {
      if (token.kind != JsonToken::Kind::kText) return Malformed(kDType);
      dtype_ = token.text;
      return {};
    }
    if (token.depth == 2)
      return token.kind == JsonToken::Kind::kList ? Status() : Malformed(field_);
    if (token.kind != JsonToken::Kind::kSize) return Malformed(field_);
    if (field_ == kOffsets && offsets_.size() == 2) return Malformed(kOffsets);
    if (field_ == kShape && shape_.size() == kMaxRank)
      return InvalidArgument("a shape may have {} axes, got more", kMaxRank);
    (field_ == kShape ? shape_ : offsets_).push_back(token.size);
    return {};
  }

  Result<TensorView> Finish(ByteView data) {
    for (const Field field : {kDType, kShape, kOffsets}) {
      if (!is_seen_.at(field)) return Malformed(field);
    }
    if (offsets_.size() != 2 || offsets_[0] > offsets_[1]) return Malformed(kOffsets);
    const auto begin = static_cast<uint64_t>(offsets_[0]);
    const auto end = static_cast<uint64_t>(offsets_[1]);
    if (end > data.size()) {
      return InvalidArgument("it ends at byte {} of only {}; the file is cut short", end,
                             data.size());
    }
    ASSIGN_OR_RETURN(TensorType type, TensorType::Named(dtype_, shape_, end - begin));
    return TensorView{std::move(type), data.subspan(begin, end - begin)};
  }

 private:
  enum Field : uint8_t { kDType, kShape, kOffsets, kUnknown };
  static constexpr std::array<std::string_view, 3> kFields = {"dtype", "shape", "data_offsets"};

  static Status Malformed(Field field) {
    if (field == kDType) return InvalidArgument("it has no dtype");
    if (field == kShape)
      return InvalidArgument(R"("shape" must be a list of whole numbers from 0)");
    return InvalidArgument(R"("data_offsets" must be [begin, end], in whole numbers from 0)");
  }

  Field field_ = kUnknown;
  std::array<bool, kFields.size()> is_seen_{};
  std::string dtype_;
  Shape shape_;
  Shape offsets_;
};

// Builds the model from the header's tokens.
class HeaderReader {
 public:
  explicit HeaderReader(ByteView data) : data_(data) {}

  Status Take(const JsonToken& token) {
    if (token.depth == 0) return {};
    if (token.depth == 1 && token.kind == JsonToken::Kind::kKey) return StartMember(token.text);
    if (name_ == kMetadataKey) return TakeMetadata(token);
    const Status taken = TakeEntry(token);
    return taken.ok() ? Status() : Within(taken, "tensor {}", Quoted(name_));
  }

  ModelView Finish() && { return std::move(model_); }

 private:
  Status StartMember(std::string_view name) {
    if (name.size() > kMaxTensorNameBytes) {
      return InvalidArgument("a tensor's name may have {} bytes, got {}", kMaxTensorNameBytes,
                             name.size());
    }
    if (name == kMetadataKey ? std::exchange(has_metadata_, true) : model_.tensors.contains(name))
      return InvalidArgument("{} occurs twice", Quoted(name));
    if (name != kMetadataKey && model_.tensors.size() == kMaxTensors)
      return InvalidArgument("a model may have {} tensors", kMaxTensors);
    name_ = name;
    entry_ = EntryReader();
    return {};
  }

  Status TakeEntry(const JsonToken& token) {
    if (token.depth > 1) return entry_.Take(token);
    if (token.Opens()) return {};
    ASSIGN_OR_RETURN(TensorView tensor, entry_.Finish(data_));
    model_.tensors.emplace(name_, std::move(tensor));
    return {};
  }

  Status TakeMetadata(const JsonToken& token) {
    using Kind = JsonToken::Kind;
    if (token.kind == Kind::kKey) {
      if (model_.metadata.size() == kMaxMetadataEntries)
        return InvalidArgument("{} may have {} entries", kMetadataKey, kMaxMetadataEntries);
      const auto [entry, is_new] = model_.metadata.try_emplace(std::string(token.text));
      if (!is_new) return InvalidArgument("{} occurs twice", Quoted(token.text));
      metadata_value_ = &entry->second;
    } else if (token.depth == 2 && token.kind == Kind::kText) {
      *metadata_value_ = token.text;
    } else if (token.depth == 2 || (token.kind != Kind::kObject && token.kind != Kind::kEnd &&
                                    token.kind != Kind::kNull)) {
      return InvalidArgument("{} must map strings to strings", kMetadataKey);
    }
    return {};
  }

  ByteView data_;
  ModelView model_;
  std::string name_;  // Of the member that is being read.
  EntryReader entry_;
  bool has_metadata_ = false;
  std::string* metadata_value_ = nullptr;
};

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
  const ByteView data = file.subspan(kLengthBytes + header_bytes);
  HeaderReader reader(data);
  RETURN_IF_ERROR(ScanJson(AsText(file.subspan(kLengthBytes, header_bytes)), "the header",
                           kMaxHeaderDepth,
                           [&](const JsonToken& token) { return reader.Take(token); }));
  ModelView model = std::move(reader).Finish();
  RETURN_IF_ERROR(CheckCoverage(model, data));
  return model;
}

Result<SafetensorsLayout> SafetensorsLayout::Of(const std::map<std::string, TensorType>& types,
                                                const Metadata& metadata) {
  if (metadata.size() > kMaxMetadataEntries)
    return InvalidArgument("{} may have {} entries", kMetadataKey, kMaxMetadataEntries);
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
