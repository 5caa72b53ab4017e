// A job's tensors, with the codecs negotiated for one client.

#ifndef FEDPRESS_COMPRESSION_MANIFEST_H_
#define FEDPRESS_COMPRESSION_MANIFEST_H_

#include <span>
#include <string>
#include <vector>

#include "compression/codec_spec.h"
#include "core/bytes.h"
#include "core/numeric.h"
#include "core/tensor_type.h"

namespace fedpress {

constexpr bool IsUploaded(Role role) { return role != Role::kFrozen && role != Role::kLocal; }

// Only these leave a sum so much room that honest clients cannot overflow it.
constexpr bool CanBeSummed(DType dtype) { return dtype == DType::kI64 || dtype == DType::kF64; }

// One tensor of a job.
struct TensorSlot {
  std::string name;
  TensorType type;  // As apps and exports see it.
  Role role = Role::kTrainable;
  std::vector<std::string> aliases;  // Further names of the same values: tied weights.

  std::vector<std::string> Names() const {
    std::vector<std::string> names = {name};
    names.insert(names.end(), aliases.begin(), aliases.end());
    return names;
  }

  bool IsUploaded() const { return fedpress::IsUploaded(role); }
  bool IsVariance() const {
    return name.ends_with("running_var") || name.ends_with("moving_variance");
  }

  // The type in which both ends hold the tensor, and in which it is uploaded.
  TensorType MasterType() const {
    return role == Role::kTrainable ? WithDType(type, MasterDType(type.dtype())) : type;
  }

  bool operator==(const TensorSlot&) const = default;
};

// The size of the tensors that clients send back, in their own dtypes.
uint64_t UploadedBytes(std::span<const TensorSlot> tensors);

struct ManifestEntry : TensorSlot {
  SharedSpec download;  // Its settings do not travel, since decoding needs none.
  SharedSpec upload;

  // For a frozen tensor.
  uint64_t content_id = 0;
  uint64_t download_bytes = 0;

  SharedSpec patch;  // Null unless the tensor may come as patches.

  // Of a downloaded record. The server falls back on `none` for values that `download` cannot
  // carry.
  const CodecSpec& DownloadSpec(CodecId codec) const {
    return codec == download->info.id ? *download : NoCompression();
  }
};

// schema/manifest.fbs, parsed.
using Manifest = std::vector<ManifestEntry>;

// What the job's first model must have in common with one that an app has shipped: a hash of the
// tensors that may come as patches, and one of those that are frozen. Each is 0 if there are none.
struct FirstModelIds {
  // `hash` is the Hash64 of the tensor's bytes. Call it in the manifest's order.
  void Add(const ManifestEntry& entry, uint64_t hash);

  uint64_t patched = 0;
  uint64_t frozen = 0;
};

// For a transfer that negotiates nothing, and uploads every tensor in the same codec.
Manifest ManifestWithUpload(std::span<const TensorSlot> tensors, const CodecSpec& upload);

std::string SerializeManifest(const Manifest& manifest);
Result<Manifest> ParseManifest(ByteView bytes, const CodecRegistry& registry);

}  // namespace fedpress

#endif  // FEDPRESS_COMPRESSION_MANIFEST_H_
