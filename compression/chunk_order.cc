#include "compression/chunk_order.h"

#include "compression/chunking.h"
#include "core/errors.h"
#include "core/text.h"

namespace fedpress {

ChunkOrder::ChunkOrder(const Manifest& manifest, std::vector<Run> runs)
    : manifest_(&manifest), runs_(std::move(runs)) {
  std::erase_if(runs_, [&](const Run& run) { return ChunkCount(manifest[run.tensor].type) == 0; });
  BeginRun();
}

ChunkOrder ChunkOrder::OfUpload(const Manifest& manifest) {
  std::vector<Run> runs;
  for (uint32_t tensor = 0; tensor < manifest.size(); ++tensor) {
    if (manifest[tensor].IsUploaded()) runs.push_back({tensor, manifest[tensor].upload->info.id});
  }
  return {manifest, std::move(runs)};
}

Status ChunkOrder::Accept(const ChunkRecord& record) {
  if (record.tensor >= manifest_->size()) {
    return InvalidArgument("unknown tensor number {}: the model has {} tensors", record.tensor,
                           manifest_->size());
  }
  const ManifestEntry& entry = (*manifest_)[record.tensor];
  if (done()) {
    return InvalidArgument("expected nothing more, got chunk {} of tensor {}", record.index,
                           Quoted(entry.name));
  }
  const Run& due = runs_[run_];
  if (record.tensor != due.tensor || record.index != index_) {
    return InvalidArgument("expected chunk {} of tensor {}, got chunk {} of tensor {}", index_,
                           Quoted((*manifest_)[due.tensor].name), record.index, Quoted(entry.name));
  }
  if (record.codec != due.codec &&
      !(due.may_be_uncompressed && record.codec == NoCompression().info.id)) {
    return InvalidArgument("tensor {}: expected codec id {}, got {}", Quoted(entry.name), due.codec,
                           record.codec);
  }
  ++accepted_;
  if (++index_ == ChunkCount(entry.type)) {
    ++run_;
    BeginRun();
  }
  return {};
}

Status ChunkOrder::CheckDone() const {
  if (done()) return {};
  return InvalidArgument("tensor {} is missing{}", Quoted((*manifest_)[runs_[run_].tensor].name),
                         index_ == 0 ? "" : fmt::format(" from chunk {} on", index_));
}

}  // namespace fedpress
