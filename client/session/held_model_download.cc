// How a download fills the HeldModel, and goes on after a cut or in the app's next run.

#include <algorithm>
#include <functional>
#include <utility>

#include "client/session/held_model.h"
#include "compression/chunking.h"
#include "core/errors.h"
#include "core/text.h"

namespace fedpress::internal {

void HeldModel::Describe(const Model& weights, v1::DownloadRequest& request) {
  const std::vector<uint32_t> frozen = transfer_ ? transfer_->frozen : MissingFrozen(&weights);
  request.mutable_frozen_tensors()->Assign(frozen.begin(), frozen.end());
  request.set_held_version(transfer_ ? transfer_->base_version : version_);
  request.set_held_manifest_id(manifest_id_);
  request.set_held_drift(drift_);
  request.set_resume_stream_id(transfer_ ? transfer_->stream_id : 0);
  request.set_resume_chunks(transfer_ ? transfer_->order.accepted() : 0);
  if (frozen.empty()) return;
  request.set_held_frozen_chunks(transfer_ ? transfer_->held_frozen_chunks
                                           : frozen_.HeldChunks(ContentIdOf(frozen.front())));
}

bool HeldModel::DropIfStale(const v1::DownloadRequest& request, const v1::DownloadHeader& header) {
  if (!transfer_ || transfer_->stream_id == header.stream_id() || request.frozen_tensors().empty())
    return false;
  const uint64_t first = ContentIdOf(request.frozen_tensors(0));
  if (!frozen_.Has(first) && frozen_.HeldChunks(first) == request.held_frozen_chunks())
    return false;
  DropTransfer();
  return true;
}

uint64_t HeldModel::BytesToFetch(uint64_t version, uint64_t bytes) const {
  uint64_t held = log_.BytesOf(version);
  if (version == version_) bytes = 0;
  for (const uint32_t position : MissingFrozen()) {
    bytes += (*manifest_)[position].download_bytes;
    held += frozen_.HeldBytes(ContentIdOf(position));
  }
  return bytes - std::min(bytes, held);
}

Status HeldModel::Begin(const v1::DownloadRequest& request, const v1::DownloadHeader& header) {
  const bool resumes = transfer_ && transfer_->stream_id == header.stream_id();
  if (header.skipped_chunks() != (resumes ? transfer_->order.accepted() : 0)) {
    DropTransfer();
    return Unavailable("the download did not resume where it stopped");
  }
  if (resumes) return {};
  DropTransfer();
  RETURN_IF_ERROR(StartTransfer(request, header));
  DownloadLog::Start start{.header = header};
  *start.request.mutable_frozen_tensors() = request.frozen_tensors();
  start.request.set_held_frozen_chunks(request.held_frozen_chunks());
  start.request.set_held_version(transfer_.value().base_version);
  log_.Begin(std::move(start), patches_in_a_row_);
  return {};
}

void HeldModel::DropTransfer() {
  transfer_.reset();
  log_.Drop();
}

Status HeldModel::StartTransfer(const v1::DownloadRequest& request,
                                const v1::DownloadHeader& header) {
  constexpr uint32_t kMostPatchesAtOnce = 65536;
  const std::vector<uint32_t> frozen(request.frozen_tensors().begin(),
                                     request.frozen_tensors().end());
  const uint32_t patches = header.patches();
  if (patches > kMostPatchesAtOnce || (version_ == 0 && (patches > 0 || header.unchanged()))) {
    return Unavailable("the download builds on a model that this client does not hold");
  }
  const uint32_t first_frozen = header.first_frozen_chunk();
  if (first_frozen > 0 && (frozen.empty() || frozen.front() >= manifest_->size() ||
                           first_frozen > request.held_frozen_chunks() ||
                           first_frozen >= ChunkCount((*manifest_)[frozen.front()].type)))
    return Unavailable("the download builds on frozen chunks that this client does not hold");
  std::vector<ChunkOrder::Run> runs;
  for (uint32_t position = 0; position < manifest_->size(); ++position) {
    const ManifestEntry& entry = (*manifest_)[position];
    if (entry.IsUploaded() ? header.unchanged() : !std::ranges::binary_search(frozen, position))
      continue;
    if (entry.patch && patches > 0) {
      runs.insert(runs.end(), patches, {position, entry.patch->info.id});
      continue;
    }
    runs.push_back({position, entry.download->info.id, /*may_be_uncompressed=*/true,
                    !frozen.empty() && position == frozen.front() ? first_frozen : 0});
  }
  transfer_ = Transfer{header.stream_id(),
                       header.version(),
                       version_,
                       patches,
                       frozen,
                       request.held_frozen_chunks(),
                       ChunkOrder(*manifest_, std::move(runs))};
  if (header.unchanged()) return {};
  version_ = 0;
  patches_in_a_row_ = patches == 0 ? 0 : patches_in_a_row_ + patches;
  if (header.is_too_far_off()) patches_in_a_row_ = kMostPatchesInARow;
  drift_ = header.drift();
  ForgetHandOvers();
  return {};
}

// Patches are replayed onto the saved model, which is replaced only once a download is whole.
void HeldModel::RestoreDownload(uint64_t version) {
  if (transfer_) return;
  const auto begin = [&](const DownloadLog::Start& start) {
    const uint64_t base = start.request.held_version();
    if (start.header.version() != version || start.header.manifest_id() != manifest_id_ ||
        (version_ == version) != start.header.unchanged() || (base != 0 && base != version_))
      return false;
    // Damage to the unfinished frozen tensor may have taken chunks that the download leaves out.
    if (const uint32_t first = start.header.first_frozen_chunk(); first > 0) {
      const uint32_t position =
          start.request.frozen_tensors().empty() ? UINT32_MAX : start.request.frozen_tensors(0);
      if (position >= manifest_->size() || (!frozen_.Has(ContentIdOf(position)) &&
                                            frozen_.HeldChunks(ContentIdOf(position)) < first))
        return false;
    }
    version_ = base;
    return StartTransfer(start.request, start.header).ok();
  };
  log_.Replay(begin, std::bind_front(&HeldModel::Replay, this));
  if (!transfer_ && log_.is_open()) log_.Drop();
}

bool HeldModel::Replay(ByteView bytes, const FieldPlace& place) {
  const Result<ChunkRecord> record = TakeRecord(bytes);
  if (!record.ok()) return false;
  const bool is_frozen = IsFrozen(*record);
  if (is_frozen && !frozen_.Has(ContentIdOf(record->tensor)) &&
      record->index >= frozen_.HeldChunks(ContentIdOf(record->tensor)))
    return false;
  if (transfer_.value().order.Accept(*record).ok() && (is_frozen || Apply(*record, place).ok()))
    return true;
  transfer_.reset();
  return false;
}

bool HeldModel::IsFrozen(const ChunkRecord& record) const {
  return record.tensor < manifest_->size() && !(*manifest_)[record.tensor].IsUploaded();
}

Status HeldModel::Take(ByteView frame) {
  while (!frame.empty()) {
    const ByteView before = frame;
    const Result<ChunkRecord> record = TakeRecord(frame);
    const ByteView bytes = before.first(before.size() - frame.size());
    if (Status taken = record.ok() ? TakeChunk(*record, bytes) : record.status(); !taken.ok()) {
      // Resuming would meet the same bytes. With no version held, the next download is a full one.
      const bool was_patching = transfer_.value().patches > 0;
      DropTransfer();
      return was_patching ? Unavailable("a patch is damaged: {}", taken.message()) : taken;
    }
  }
  return {};
}

Status HeldModel::TakeChunk(const ChunkRecord& record, ByteView bytes) {
  RETURN_IF_ERROR(transfer_.value().order.Accept(record));
  const ManifestEntry& entry = (*manifest_)[record.tensor];
  const Status taken = entry.IsUploaded() ? Apply(record, log_.Add(bytes))
                                          : frozen_.Add(entry.content_id, record.index,
                                                        ChunkCount(entry.type), bytes);
  if (!taken.ok()) return Within(taken, "tensor {}", Quoted(entry.name));
  // A frozen tensor is on disk already, so the log has only its place.
  if (!entry.IsUploaded()) log_.Add(SerializeRecord({record.tensor, record.index, record.codec}));
  return {};
}

Status HeldModel::Apply(const ChunkRecord& record, const std::optional<FieldPlace>& place) {
  HeldTensor& held = tensors_[record.tensor];
  const bool is_patch = (*manifest_)[record.tensor].patch && transfer_.value().patches > 0;
  return is_patch ? held.TakePatch(record, transfer_.value().prelude)
                  : held.TakeValues(record, place);
}

Status HeldModel::End() {
  if (!transfer_) return DataLoss("the download has no header");
  RETURN_IF_ERROR(transfer_->order.CheckDone());
  const uint64_t before = std::exchange(version_, transfer_->version);
  transfer_.reset();
  if (version_ == before) {
    log_.Drop();
  } else {
    SaveValues();
  }
  return {};
}

}  // namespace fedpress::internal
