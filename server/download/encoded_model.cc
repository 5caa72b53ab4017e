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
  RETURN_IF_ERROR(pool_.ParallelFor(missing.size(), [&](size_t i) -> Status {
    const ManifestEntry& entry = manifest[missing[i]];
    ASSIGN_OR_RETURN(records[missing[i]],
                     Within(Encode(missing[i], entry), "cannot send tensor {} as {}",
                            Quoted(entry.name), entry.download.text));
    return {};
  }));
  for (const uint32_t position : missing) {
    records_[{position, manifest[position].download.text}] = records[position];
  }
  return records;
}

Result<Mapping> EncodedModel::Encode(uint32_t position, const ManifestEntry& entry) const {
  const TensorView& tensor = values_.tensors.at(entry.name);
  ASSIGN_OR_RETURN(const TensorEncoder encoder,
                   TensorEncoder::Plan(entry.download, {.type = entry.type,
                                                        .held_as = tensor.type.dtype(),
                                                        .values = tensor.bytes,
                                                        .seed = Hash64(entry.name, seed_)}));
  SpillingBuffer records(scratch_folder_);
  for (uint32_t index = 0; index < encoder.chunk_count(); ++index) {
    ASSIGN_OR_RETURN(const ByteView payload, encoder.Encode(index));
    RETURN_IF_ERROR(
        records.Append(SerializeRecord({position, index, entry.download.info.id, payload})));
  }
  return records.Finish();
}

}  // namespace fedpress
