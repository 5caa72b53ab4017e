#include "server/upload.h"

#include <algorithm>

#include "compression/chunking.h"
#include "core/errors.h"
#include "core/report.h"
#include "core/text.h"

namespace fedpress {
namespace {

Status CheckValues(const ManifestEntry& entry, const ChunkRecord& record) {
  const TensorType type = entry.MasterType();
  const Chunk chunk = CodedChunkAt(type, record.index, entry.upload->info);
  if (chunk.dtype != DType::kBool) return entry.upload->codec->Validate(chunk, record.payload);
  Buffer values(chunk.count);
  RETURN_IF_ERROR(entry.upload->codec->Decode(chunk, record.payload, values.bytes()));
  const auto largest = static_cast<int>(std::ranges::max(values.bytes()));
  return largest <= 1 ? Status() : InvalidArgument("expected booleans, got the byte {}", largest);
}

}  // namespace

Upload::Upload(Context context, uint64_t version, uint64_t manifest_id, Participant participant)
    : context_(std::move(context)),
      version_(version),
      manifest_id_(manifest_id),
      participant_(std::move(participant)),
      order_(context_.is_evaluation ? ChunkOrder(context_.manifest(), {})
                                    : ChunkOrder::OfUpload(context_.manifest())),
      bytes_by_tensor_(context_.manifest().size()) {}

Upload::Step Upload::Begin() { return Noting(Open()); }
Upload::Step Upload::Add(ByteView frame) { return Noting(Take(frame)); }

// A refusal goes into the round's record, and a failing disk holds the round's tasks back.
Upload::Step Upload::Noting(Step step) {
  const Status& status = step.status();
  if (step.ok() && *step) RETURN_IF_ERROR(context_.driver.Confirm());
  if (status.code() == StatusCode::kIoError || status.code() == StatusCode::kNotFound) {
    context_.lobby.Hold(version_, Lobby::Trouble::WithDisk(status, bytes_taken_));
  } else if (!status.ok() && status.code() != StatusCode::kUnavailable) {
    context_.lobby.NoteAbsence(version_, {participant_.name, "refused", status.message()});
  }
  return step;
}

Upload::Step Upload::Open() {
  const auto prospect =
      context_.lobby.Consider(version_, participant_.name, participant_.update_id);
  if (Step step = Judge(prospect); !step.ok() || *step) return step;
  if (spool_) return StoreIfWhole();
  if (!context_.is_evaluation && context_.side == nullptr &&
      manifest_id_ != context_.terms->manifest_id)
    return Verdict::kOutdated;
  participant_.task_round = prospect->task_round;
  RETURN_IF_ERROR(CheckReport(participant_.report));
  ASSIGN_OR_RETURN(
      SpoolWriter spool,
      SpoolWriter::Create(context_.store.epoch_folder(), participant_,
                          context_.is_evaluation ? nullptr : &context_.store.spare_files()));
  spool_.emplace(std::move(spool));
  return StoreIfWhole();
}

Upload::Step Upload::Take(ByteView frame) {
  if (!context_.lobby.Renew(version_, participant_.name)) {
    return Judge(context_.lobby.Consider(version_, participant_.name, participant_.update_id));
  }
  if (frame.size() > kMaxFrameBytes) {
    return InvalidArgument("a frame may have {} bytes, got {}", kMaxFrameBytes, frame.size());
  }
  context_.traffic.Count({.up = frame.size()});
  for (ByteView rest = frame; !rest.empty();) {
    const size_t before = rest.size();
    ASSIGN_OR_RETURN(const ChunkRecord record, TakeRecord(rest));
    RETURN_IF_ERROR(Verify(record));
    bytes_by_tensor_[record.tensor] += before - rest.size();
  }
  context_.activity.instruments().CountRecords(Flow::kUp, frame);
  bytes_taken_ += frame.size();
  RETURN_IF_ERROR(spool_.value().Append(frame));
  return StoreIfWhole();
}

Upload::Step Upload::Judge(const std::optional<Lobby::Prospect>& prospect) const {
  if (!prospect) {  // The round is history.
    ASSIGN_OR_RETURN(const std::optional<uint64_t> update_id,
                     context_.driver.FindUpdate(version_, participant_.name));
    if (!update_id) return Verdict::kTooLate;
    return *update_id == participant_.update_id ? Verdict::kAccepted : Verdict::kDuplicate;
  }
  switch (prospect->standing) {
    case Round::Standing::kWelcome:
      return std::nullopt;
    case Round::Standing::kAccepted:
      return Verdict::kAccepted;
    case Round::Standing::kProvisional:
      return Verdict::kProvisional;
    case Round::Standing::kDuplicate:
      return Verdict::kDuplicate;
    case Round::Standing::kTooLate:
      return Verdict::kTooLate;
    case Round::Standing::kUndecided:
      break;
  }
  const std::string trouble = context_.lobby.trouble();
  return Unavailable("the server is waiting for {}", trouble.empty() ? "its disk" : trouble);
}

Status Upload::Verify(const ChunkRecord& record) {
  RETURN_IF_ERROR(order_.Accept(record));
  const ManifestEntry& entry = context_.manifest()[record.tensor];
  const Status valid = CheckValues(entry, record);
  if (valid.ok()) return {};
  return InvalidArgument("tensor {} ({}): {}", Quoted(entry.name), entry.type.ToString(),
                         valid.message());
}

Upload::Step Upload::StoreIfWhole() {
  if (!order_.done()) return std::nullopt;
  RETURN_IF_ERROR(spool_.value().Seal());
  Lobby& lobby = context_.lobby;
  const auto prospect = lobby.BeginStoring(version_, participant_.name, participant_.update_id);
  if (!prospect || prospect->standing != Round::Standing::kWelcome) return Judge(prospect);

  const Status stored = spool_.value().Publish(context_.store.SpoolFolder(prospect->spool));
  if (stored.ok() && !context_.is_evaluation) {
    context_.traffic.Count({.uncompressed_up = UploadedBytes(context_.store.job().tensors)});
    if (context_.terms != nullptr) context_.activity.NoteUpload(context_.terms, bytes_by_tensor_);
  }
  participant_.bytes = bytes_taken_;
  if (stored.ok()) context_.driver.NoteStored(version_, participant_);
  lobby.EndStoring(participant_.name, participant_.update_id, stored.ok());
  RETURN_IF_ERROR(stored);
  return prospect->is_provisional ? Verdict::kProvisional : Verdict::kAccepted;
}

}  // namespace fedpress
