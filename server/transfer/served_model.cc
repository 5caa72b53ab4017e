#include "server/transfer/served_model.h"

#include <algorithm>

#include "compression/frame.h"
#include "core/errors.h"
#include "core/hash.h"

namespace fedpress {
namespace {

// None if the whole tensors are no larger.
Patches IfSmaller(Patches missed, const Manifest& manifest, const std::vector<Mapping>& whole) {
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

size_t ServedModel::CountMissed(const Terms& terms, uint64_t held) const {
  if (terms.first_model.patched == 0) return 0;  // The client takes no patches.
  const auto& patches = edition_.patches;
  if (held == terms.first_model.patched && edition_.first_model)
    return round_ > 0 && patches.size() == round_ ? patches.size() : CatchUps::kFromFirstModel;
  const auto starts_there = [held](const auto& patch) { return patch->stored.base == held; };
  return static_cast<size_t>(patches.end() - std::ranges::find_if(patches, starts_there));
}

bool ServedModel::IsEncodedFor(const Terms& terms, uint64_t held) const {
  return Find(terms) != nullptr && catch_ups_.IsReady(CountMissed(terms, held));
}

bool ServedModel::IsCloserToFirstModel(const Terms& terms, uint64_t held) const {
  return held != edition_.id && CountMissed(terms, terms.first_model.patched) > 0 &&
         (held == terms.first_model.patched || CountMissed(terms, held) == 0);
}

Result<DownloadPlan> ServedModel::Pack(const Terms& terms, uint64_t held,
                                       const FrozenWanted& frozen) {
  ASSIGN_OR_RETURN(const Records records, WholeTensors(terms));
  const std::vector<Mapping>& whole = *records;
  const size_t missed = CountMissed(terms, held);
  ASSIGN_OR_RETURN(const std::shared_ptr<const Patch> catch_up, catch_ups_.For(missed));
  const Patches chain =
      Patches(edition_.patches).last(missed == CatchUps::kFromFirstModel ? 0 : missed);
  const Patches patches =
      IfSmaller(catch_up ? Patches(&catch_up, 1) : chain, terms.manifest, whole);
  DownloadPlan plan{.id = Hash64(patches.size(), Hash64(edition_.id, terms.manifest_id)),
                    .unchanged = held == edition_.id,
                    .patches = static_cast<uint32_t>(patches.size()),
                    .drift = patches.empty() ? 0 : patches[0]->drift};
  if (catch_up != nullptr && !patches.empty()) plan.id = Hash64(missed, ~plan.id);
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
