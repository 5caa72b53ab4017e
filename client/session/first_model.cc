#include "client/session/first_model.h"

#include <vector>

#include "client/session/app_weights.h"
#include "core/errors.h"
#include "core/hash.h"
#include "core/safetensors_format.h"
#include "core/text.h"

namespace fedpress::internal {
namespace {

// The file's values for the entries that `wants`, by position; if their hash is `id`.
Result<std::vector<ByteView>> Proven(const ModelView& file, const Manifest& manifest, uint64_t id,
                                     bool (*wants)(const ManifestEntry&)) {
  std::vector<ByteView> values(manifest.size());
  FirstModelIds ids;
  for (size_t position = 0; position < manifest.size(); ++position) {
    const ManifestEntry& entry = manifest[position];
    if (!wants(entry)) continue;
    const auto found = TensorsOf(entry, file);
    if (found.empty() || found[0]->type != entry.type) {
      return NotFound("it has no tensor {} of type {}", Quoted(entry.name), entry.type.ToString());
    }
    ids.Add(entry, Hash64(values[position] = found[0]->bytes));
  }
  if (id == ids.patched || id == ids.frozen) return values;
  return FailedPrecondition("its values are not those that the job began with");
}

}  // namespace

Result<ModelView> ReadFirstModel(const Path& file, Buffer& bytes) {
  ASSIGN_OR_RETURN(const File opened, File::Open(file));
  ASSIGN_OR_RETURN(const uint64_t size, opened.Size());
  if (size > SIZE_MAX / 2) return FailedPrecondition("it is too large for this device's memory");
  RETURN_IF_ERROR(opened.ReadAt(0, bytes.Reset(static_cast<size_t>(size))));
  return ParseSafetensors(bytes.bytes());
}

Status UseFirstModel(const Path& file, const v1::FirstModel& offer, HeldModel& model) {
  const bool lacks_frozen = offer.frozen_id() != 0 && !model.MissingFrozen().empty();
  if (offer.patched_id() == 0 && !lacks_frozen) return {};
  Buffer bytes;
  ASSIGN_OR_RETURN(const ModelView shipped, ReadFirstModel(file, bytes));

  // An app may well ship the frozen part alone, so one part's failure leaves the other.
  Status used;
  if (lacks_frozen) {
    const auto frozen =
        Proven(shipped, model.manifest(), offer.frozen_id(),
               [](const ManifestEntry& entry) { return entry.role == Role::kFrozen; });
    used = frozen.ok() ? model.AdoptFrozen(*frozen) : frozen.status();
  }
  if (offer.patched_id() == 0) return used;
  const auto patched = Proven(shipped, model.manifest(), offer.patched_id(),
                              [](const ManifestEntry& entry) { return entry.patch != nullptr; });
  if (patched.status().code() == StatusCode::kNotFound && offer.frozen_id() != 0) return used;
  RETURN_IF_ERROR(patched.status());
  model.AdoptPatched(offer.patched_id(), *patched);
  return used;
}

}  // namespace fedpress::internal
