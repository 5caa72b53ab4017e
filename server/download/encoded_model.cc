#include "server/download/encoded_model.h"

#include "compression/chunking.h"
#include "compression/frame.h"
#include "core/errors.h"
#include "core/hash.h"
#include "core/text.h"
#include "server/download/spilling_buffer.h"

namespace fedpress {

Result<std::vector<Mapping>> EncodedModel::Records(const Manifest& manifest) {
  const std::lock_guard lock(mutex_);
  std::vector<Mapping> records(manifest.size());
  std::vector<uint32_t> missing;
  for (uint32_t position = 0; position < manifest.size(); ++position) {
    const ManifestEntry& entry = manifest[position];
    if (const auto found = records_.find({position, entry.download.text});
        found != records_.end()) {
      records[position] = found->second;
    } else if (entry.role != Role::kLocal && values_.tensors.contains(entry.name)) {
      missing.push_back(position);
    }
  }
  RETURN_IF_ERROR(workshop_.pool.ParallelFor(missing.size(), [&](size_t i) -> Status {
    const ManifestEntry& entry = manifest[missing[i]];
    Result<Mapping> encoded = Encode(missing[i], entry, entry.download);
    if (encoded.status().code() == StatusCode::kInvalidArgument) {
      workshop_.warn(fmt::format("tensor {} travels uncompressed, since {} failed: {}",
                                 Quoted(entry.name), entry.download.text,
                                 encoded.status().message()));
      encoded = Encode(missing[i], entry, NoCompression());
    }
    ASSIGN_OR_RETURN(records[missing[i]], std::move(encoded));
    return {};
  }));
  if (!missing.empty()) RETURN_IF_ERROR(workshop_.check_unchanged(values_));
  for (const uint32_t position : missing) {
    records_[{position, manifest[position].download.text}] = records[position];
  }
  return records;
}

Result<Mapping> EncodedModel::Encode(uint32_t position, const TensorSlot& slot,
                                     const CodecSpec& spec) const {
  const TensorView& tensor = values_.tensors.at(slot.name);
  ASSIGN_OR_RETURN(const TensorEncoder encoder,
                   TensorEncoder::Plan(spec, {.type = slot.type,
                                              .held_as = tensor.type.dtype(),
                                              .values = tensor.bytes,
                                              .seed = Hash64(slot.name, seed_)}));
  SpillingBuffer records(workshop_.scratch_folder);
  for (uint32_t index = 0; index < encoder.chunk_count(); ++index) {
    ASSIGN_OR_RETURN(const ByteView payload, encoder.Encode(index));
    RETURN_IF_ERROR(records.Append(SerializeRecord({position, index, spec.info.id, payload})));
  }
  return records.Finish();
}

}  // namespace fedpress
