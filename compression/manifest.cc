#include "compression/manifest.h"

#include <map>
#include <set>
#include <utility>

#include "compression/flatbuffer.h"
#include "core/errors.h"
#include "core/hash.h"
#include "core/text.h"
#include "schema/manifest_generated.h"

namespace fedpress {
namespace {

// Makes each of a manifest's codecs once, however many tensors have it.
class SpecCache {
 public:
  explicit SpecCache(const CodecRegistry& registry) : registry_(registry) {}

  // `text` is the sender's name or spec for the codec, if it gave one.
  Result<SharedSpec> Decoder(schema::CompressType type, const flatbuffers::String* text) {
    const auto id = static_cast<CodecId>(type);
    SharedSpec& decoder = decoders_[id];
    if (decoder == nullptr) {
      const auto codec = registry_.Find(id);
      if (codec == nullptr) return InvalidArgument("unknown codec id {}", id);
      decoder = Shared({.codec = codec, .info = codec->Info(), .text = codec->Info().name});
    }
    if (text == nullptr) return decoder;
    const std::string_view name = text->string_view().substr(0, text->string_view().find(':'));
    if (name == decoder->info.name) return decoder;
    return FailedPrecondition("codec id {} is \"{}\" here, but {} at the sender", id,
                              decoder->info.name, Quoted(name));
  }

  Result<SharedSpec> Encoder(schema::CompressType type, const flatbuffers::String* text) {
    ASSIGN_OR_RETURN(const SharedSpec decoder, Decoder(type, text));
    const std::string spec_text = text != nullptr ? text->str() : decoder->text;
    SharedSpec& encoder = encoders_[spec_text];
    if (encoder != nullptr) return encoder;
    ASSIGN_OR_RETURN(CodecSpec spec, ParseCodecSpec(spec_text, registry_));
    return encoder = Shared(std::move(spec));
  }

 private:
  const CodecRegistry& registry_;
  std::map<CodecId, SharedSpec> decoders_;
  std::map<std::string, SharedSpec> encoders_;
};

// Sums and payloads are stated as kinds of buffer, so that clients which know neither take part.
std::pair<schema::Role, schema::BufferKind> StatedRole(Role role) {
  if (role == Role::kSum) return {schema::Role::BUFFER, schema::BufferKind::SUM};
  if (role == Role::kPayload) return {schema::Role::BUFFER, schema::BufferKind::PAYLOAD};
  return {static_cast<schema::Role>(role), schema::BufferKind::PLAIN};
}

Role RoleOf(const schema::TensorEntry& entry) {
  for (const Role role : {Role::kSum, Role::kPayload}) {
    if (StatedRole(role) == std::pair(entry.role(), entry.buffer_kind())) return role;
  }
  return static_cast<Role>(entry.role());
}

Result<ManifestEntry> ParseEntry(const schema::TensorEntry& entry, SpecCache& specs) {
  Shape shape(entry.shape()->begin(), entry.shape()->end());
  ASSIGN_OR_RETURN(TensorType type,
                   TensorType::Named(entry.dtype()->str(), std::move(shape), entry.bytes()));
  if (entry.role() > schema::Role::LOCAL) {
    return InvalidArgument("unknown role {}", static_cast<int>(entry.role()));
  }
  ManifestEntry parsed{{entry.name()->str(), std::move(type), RoleOf(entry)}};
  ASSIGN_OR_RETURN(parsed.download,
                   specs.Decoder(entry.download_codec(), entry.download_codec_name()));
  ASSIGN_OR_RETURN(parsed.upload, specs.Encoder(entry.upload_codec(), entry.upload_spec()));
  const bool needs_floats = parsed.role == Role::kTrainable || !parsed.download->info.lossless;
  if ((needs_floats && !IsFloating(parsed.type.dtype())) ||
      (parsed.role != Role::kTrainable && !parsed.upload->info.lossless) ||
      (parsed.role == Role::kSum && !CanBeSummed(parsed.type.dtype()))) {
    return InvalidArgument("its role and codecs do not fit {}", parsed.type.ToString());
  }
  if (entry.patched() && parsed.role == Role::kTrainable) {
    ASSIGN_OR_RETURN(parsed.patch, specs.Decoder(entry.patch_codec(), entry.patch_codec_name()));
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

void FirstModelIds::Add(const ManifestEntry& entry, uint64_t hash) {
  if (!entry.patch && entry.role != Role::kFrozen) return;
  uint64_t& id = entry.patch ? patched : frozen;
  id = Hash64(entry.name + " " + entry.type.ToString(), Hash64(hash, id));
}

Manifest ManifestWithUpload(std::span<const TensorSlot> tensors, const CodecSpec& upload) {
  const SharedSpec none = Shared(NoCompression());
  const SharedSpec shared_upload = Shared(upload);
  Manifest manifest;
  manifest.reserve(tensors.size());
  for (const TensorSlot& slot : tensors) manifest.push_back({slot, none, shared_upload});
  return manifest;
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
    const auto upload_spec = builder.CreateSharedString(entry.upload->text);
    const auto aliases = entry.aliases.empty() ? 0 : builder.CreateVectorOfStrings(entry.aliases);
    const auto download_name = plugin_name(*entry.download);
    const auto patch_name = plugin_name(entry.patch ? *entry.patch : NoCompression());
    const auto [role, buffer_kind] = StatedRole(entry.role);
    entries.push_back(schema::CreateTensorEntry(
        builder, name, dtype, shape, entry.type.bytes(), role,
        static_cast<schema::CompressType>(entry.download->info.id),
        static_cast<schema::CompressType>(entry.upload->info.id), upload_spec, entry.content_id,
        entry.download_bytes, entry.patch != nullptr,
        static_cast<schema::CompressType>(entry.patch ? entry.patch->info.id : 0), aliases,
        download_name, patch_name, buffer_kind));
  }
  builder.Finish(schema::CreateManifest(builder, builder.CreateVector(entries), kChunkElements));
  return std::string(AsText(FinishedBytes(builder)));
}

Result<Manifest> ParseManifest(ByteView bytes, const CodecRegistry& registry) {
  const auto* root = VerifiedRoot<schema::Manifest>(bytes, {.longest_shared_text = kMaxSpecBytes});
  if (root == nullptr) return DataLoss("the manifest is not a valid FlatBuffer");
  if (root->chunk_elements() != kChunkElements) {
    return InvalidArgument("expected chunks of {} elements, but the manifest states {}",
                           kChunkElements, root->chunk_elements());
  }
  Manifest manifest;
  SpecCache specs(registry);
  std::set<std::string_view> names;
  for (const schema::TensorEntry* entry : *root->tensors()) {
    const std::string_view name = entry->name()->string_view();
    if (!names.insert(name).second) {
      return InvalidArgument("the manifest has tensor {} twice", Quoted(name));
    }
    ASSIGN_OR_RETURN(ManifestEntry parsed,
                     Within(ParseEntry(*entry, specs), "tensor {} in the manifest", Quoted(name)));
    manifest.push_back(std::move(parsed));
  }
  return manifest;
}

}  // namespace fedpress
