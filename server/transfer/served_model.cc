#include "server/transfer/served_model.h"

#include <algorithm>

#include "compression/frame.h"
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

// Drops whole frames of up to `held` chunks in all, but never the last, and says how many chunks
// that was. So the rest is cut into the same frames as for any other client.
uint32_t SkipHeldFrames(ByteView& records, uint32_t held) {
  for (uint64_t left = held;;) {
    const ByteView frame = WholeRecordsWithin(records, kMaxFrameBytes);
    const auto skipped = static_cast<uint32_t>(held - left);
    if (frame.size() == records.size() || !SkipRecords(frame, left).empty()) return skipped;
    records = records.subspan(frame.size());
  }
}

}  // namespace

ServedModel::Records ServedModel::Find(const Terms& terms) const {
  const MutexLock lock(mutex_);
  const auto found = records_.find(terms.manifest_id);
  return found != records_.end() ? found->second : nullptr;
}

Result<ServedModel::Records> ServedModel::WholeTensors(const Terms& terms) {
  if (Records known = Find(terms)) return known;
  ASSIGN_OR_RETURN(std::vector<Mapping> records, model_.Records(terms.manifest));
  const MutexLock lock(mutex_);
  return records_[terms.manifest_id] = std::make_shared<std::vector<Mapping>>(std::move(records));
}

Result<DownloadPlan> ServedModel::Pack(const Terms& terms, uint64_t held,
                                       const FrozenWanted& frozen) {
  ASSIGN_OR_RETURN(const Records records, WholeTensors(terms));
  const std::vector<Mapping>& whole = *records;
  const Patches patches = PatchesToSend(edition_, held, terms.manifest, whole);
  DownloadPlan plan{.id = Hash64(patches.size(), Hash64(edition_.id, terms.manifest_id)),
                    .unchanged = held == edition_.id,
                    .patches = static_cast<uint32_t>(patches.size())};
  for (uint32_t position = 0; position < terms.manifest.size(); ++position) {
    const ManifestEntry& entry = terms.manifest[position];
    if (entry.role == Role::kFrozen && frozen.positions.contains(position)) {
      Mapping records = terms.frozen_records[position];
      if (position == *frozen.positions.begin())
        plan.first_frozen_chunk = SkipHeldFrames(records.bytes, frozen.held_chunks);
      // A large one stands alone, so that a cache can serve it in every round.
      plan.frames.Add(std::move(records),
                      /*stands_alone=*/entry.download_bytes > kMaxFrameBytes / 2);
    } else if (!entry.IsUploaded() || plan.unchanged) {
      continue;
    } else if (entry.patch && !patches.empty()) {
      for (const auto& patch : patches) plan.frames.Add(patch->records[position]);
    } else {
      plan.frames.Add(whole[position]);
    }
    plan.id = Hash64(position, plan.id);
    plan.uncompressed_bytes += entry.type.bytes();
  }
  if (plan.first_frozen_chunk > 0) plan.id = Hash64(plan.first_frozen_chunk, ~plan.id);
  return plan;
}

}  // namespace fedpress
