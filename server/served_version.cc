#include "server/served_version.h"

#include <algorithm>

#include "core/errors.h"
#include "core/hash.h"

namespace fedpress {
namespace {

using Patches = std::span<const std::shared_ptr<const Patch>>;

// None if the whole tensors are no larger, or no patch starts from `held`.
Patches PatchesToSend(const Edition& edition, uint64_t held, const Manifest& manifest,
                      const std::vector<Mapping>& whole) {
  const auto starts_there = [held](const auto& patch) { return patch->stored.base == held; };
  const Patches missed(std::ranges::find_if(edition.patches, starts_there), edition.patches.end());
  uint64_t patch_bytes = 0;
  uint64_t whole_bytes = 0;
  for (size_t position = 0; position < manifest.size(); ++position) {
    if (!manifest[position].patch) continue;
    whole_bytes += whole[position].bytes.size();
    for (const auto& patch : missed) patch_bytes += patch->records[position].bytes.size();
  }
  return patch_bytes < whole_bytes ? missed : Patches();
}

}  // namespace

ServedVersion::ServedVersion(const Commit& commit, SharedModel master, Edition edition,
                             bool is_evaluation, uint64_t job_seed,
                             const EncodedModel::Workshop& workshop)
    : is_evaluation_(is_evaluation),
      id_(is_evaluation ? EvaluationVersion(commit.version) : commit.version),
      round_(commit.record.round + (is_evaluation ? 0 : 1)),
      seed_(Hash64(commit.record.round + 1, job_seed)),
      last_round_time_(static_cast<int64_t>(commit.record.seconds * 1000)),
      account_(commit.privacy),
      master_(std::move(master)),
      edition_(std::move(edition)),
      model_(edition_.values, seed_, workshop) {}

ServedVersion::Records ServedVersion::Find(const Terms& terms) const {
  const std::lock_guard lock(mutex_);
  const auto found = records_.find(terms.manifest_id);
  return found != records_.end() ? found->second : nullptr;
}

Result<ServedVersion::Records> ServedVersion::WholeTensors(const Terms& terms) {
  if (Records known = Find(terms)) return known;
  ASSIGN_OR_RETURN(std::vector<Mapping> records, model_.Records(terms.manifest));
  const std::lock_guard lock(mutex_);
  return records_[terms.manifest_id] = std::make_shared<std::vector<Mapping>>(std::move(records));
}

Result<Parcel> ServedVersion::Pack(const Terms& terms, uint64_t held,
                                   const std::set<uint32_t>& frozen_tensors) {
  ASSIGN_OR_RETURN(const Records records, WholeTensors(terms));
  const std::vector<Mapping>& whole = *records;
  const Patches patches = PatchesToSend(edition_, held, terms.manifest, whole);
  Parcel parcel{.id = Hash64(patches.size(), Hash64(edition_.id, terms.manifest_id)),
                .unchanged = held == edition_.id,
                .patches = static_cast<uint32_t>(patches.size())};
  for (uint32_t position = 0; position < terms.manifest.size(); ++position) {
    const ManifestEntry& entry = terms.manifest[position];
    if (entry.role == Role::kFrozen && frozen_tensors.contains(position)) {
      parcel.frames.Add(terms.frozen_records[position]);
    } else if (!entry.IsUploaded() || parcel.unchanged) {
      continue;
    } else if (entry.patch && !patches.empty()) {
      for (const auto& patch : patches) parcel.frames.Add(patch->records[position]);
    } else {
      parcel.frames.Add(whole[position]);
    }
    parcel.id = Hash64(position, parcel.id);
    parcel.uncompressed_bytes += entry.type.bytes();
  }
  return parcel;
}

}  // namespace fedpress
