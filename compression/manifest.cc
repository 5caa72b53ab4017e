#include "compression/manifest.h"

#include <set>

#include "compression/flatbuffer.h"
#include "core/errors.h"
#include "core/text.h"
#include "schema/manifest_generated.h"

namespace fedpress {
namespace {

// `text` is the sender's name or spec for the codec, if it gave one.
Result<CodecSpec> DecoderFor(schema::CompressType type, const flatbuffers::String* text,
                             const CodecRegistry& registry) {
  const auto codec = registry.Find(static_cast<CodecId>(type));
  if (codec == nullptr) return InvalidArgument("unknown codec id {}", static_cast<CodecId>(type));
  const CodecInfo info = codec->Info();
  const std::string name =
      text == nullptr ? info.name : text->str().substr(0, text->str().find(':'));
  if (name != info.name) {
    return FailedPrecondition("codec id {} is \"{}\" here, but {} at the sender", info.id,
                              info.name, Quoted(name));
  }
  return CodecSpec{.codec = codec, .info = info, .text = info.name};
}

Result<ManifestEntry> ParseEntry(const schema::TensorEntry& entry, const CodecRegistry& registry) {
  Shape shape(entry.shape()->begin(), entry.shape()->end());
  ASSIGN_OR_RETURN(TensorType type,
                   TensorType::Named(entry.dtype()->str(), std::move(shape), entry.bytes()));
  if (entry.role() > schema::Role::LOCAL) {
    return InvalidArgument("unknown role {}", static_cast<int>(entry.role()));
  }
  ManifestEntry parsed{{entry.name()->str(), std::move(type), static_cast<Role>(entry.role())}};
  ASSIGN_OR_RETURN(parsed.download,
                   DecoderFor(entry.download_codec(), entry.download_codec_name(), registry));
  ASSIGN_OR_RETURN(parsed.upload, DecoderFor(entry.upload_codec(), entry.upload_spec(), registry));
  ASSIGN_OR_RETURN(parsed.upload,
                   ParseCodecSpec(entry.upload_spec() != nullptr ? entry.upload_spec()->str()
                                                                 : parsed.upload.text,
                                  registry));
  const bool needs_floats = parsed.role == Role::kTrainable || !parsed.download.info.lossless;
  if ((needs_floats && !IsFloating(parsed.type.dtype())) ||
      (parsed.role != Role::kTrainable && !parsed.upload.info.lossless)) {
    return InvalidArgument("its role and codecs do not fit {}", parsed.type.ToString());
  }
  if (entry.patched() && parsed.role == Role::kTrainable) {
    ASSIGN_OR_RETURN(parsed.patch,
                     DecoderFor(entry.patch_codec(), entry.patch_codec_name(), registry));
  }
  if (entry.aliases() != nullptr) {
    for (const flatbuffers::String* alias : *entry.aliases())
      parsed.aliases.push_back(alias->str());
  }
  parsed.content_id = entry.content_id();
  parsed.download_bytes = entry.download_bytes();
  return parsed;
}

}  // namespace

uint64_t UploadedBytes(std::span<const TensorSlot> tensors) {
  uint64_t bytes = 0;
  for (const TensorSlot& slot : tensors) bytes += slot.IsUploaded() ? slot.type.bytes() : 0;
  return bytes;
}

std::string SerializeManifest(const Manifest& manifest) {
  flatbuffers::FlatBufferBuilder builder;
  std::vector<flatbuffers::Offset<schema::TensorEntry>> entries;
  const auto plugin_name = [&](const CodecSpec& spec) {
    return spec.info.id < kFirstPluginCodecId ? 0 : builder.CreateSharedString(spec.info.name);
  };
  entries.reserve(manifest.size());
  for (const ManifestEntry& entry : manifest) {
    const auto name = builder.CreateString(entry.name);
    const auto dtype = builder.CreateSharedString(entry.type.dtype_name());
    const auto shape = builder.CreateVector(entry.type.shape());
    const auto upload_spec = builder.CreateSharedString(entry.upload.text);
    const auto aliases = entry.aliases.empty() ? 0 : builder.CreateVectorOfStrings(entry.aliases);
    const auto download_name = plugin_name(entry.download);
    const auto patch_name = plugin_name(entry.patch.value_or(NoCompression()));
    entries.push_back(schema::CreateTensorEntry(
        builder, name, dtype, shape, entry.type.bytes(), static_cast<schema::Role>(entry.role),
        static_cast<schema::CompressType>(entry.download.info.id),
        static_cast<schema::CompressType>(entry.upload.info.id), upload_spec, entry.content_id,
        entry.download_bytes, entry.patch.has_value(),
        static_cast<schema::CompressType>(entry.patch ? entry.patch->info.id : 0), aliases,
        download_name, patch_name));
  }
  builder.Finish(schema::CreateManifest(builder, builder.CreateVector(entries), kChunkElements));
  return std::string(AsText(FinishedBytes(builder)));
}

Result<Manifest> ParseManifest(ByteView bytes, const CodecRegistry& registry) {
  const auto* root = VerifiedRoot<schema::Manifest>(bytes);
  if (root == nullptr) return DataLoss("the manifest is not a valid FlatBuffer");
  if (root->chunk_elements() != kChunkElements) {
    return InvalidArgument("expected chunks of {} elements, but the manifest states {}",
                           kChunkElements, root->chunk_elements());
  }
  Manifest manifest;
  std::set<std::string> names;
  for (const schema::TensorEntry* entry : *root->tensors()) {
    const std::string name = entry->name()->str();
    if (!names.insert(name).second) {
      return InvalidArgument("the manifest has tensor {} twice", Quoted(name));
    }
    ASSIGN_OR_RETURN(ManifestEntry parsed, Within(ParseEntry(*entry, registry),
                                                  "tensor {} in the manifest", Quoted(name)));
    manifest.push_back(std::move(parsed));
  }
  return manifest;
}

}  // namespace fedpress
