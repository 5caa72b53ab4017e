#include "server/storage/spool.h"

#include <algorithm>
#include <array>

#include "core/crypto.h"
#include "core/errors.h"
#include "core/hash.h"
#include "server/system/file_budget.h"

namespace fedpress {
namespace {

struct Footer {
  uint64_t records;
  uint64_t json_bytes;
  uint64_t json_hash;  // Seeded with `records`.
};

}  // namespace

std::string SpoolFileName(const std::string& client) {
  return Sha256(client).substr(0, 32) + std::string(kSpoolExtension);
}

void SpareFiles::Keep(const std::vector<Path>& files, const Path& epoch_folder) {
  Drop();
  Result<ScratchFolder> folder = ScratchFolder::Create(epoch_folder);
  if (!folder.ok()) return;
  const MutexLock lock(mutex_);
  folder_.emplace(*std::move(folder));
  for (const Path& file : files) {
    Path spare = folder_->path() / std::to_string(files_.size());
    std::error_code error;
    rename(file, spare, error);
    if (!error) files_.push_back(std::move(spare));
  }
}

void SpareFiles::Drop() {
  const MutexLock lock(mutex_);
  files_.clear();
  folder_.reset();
}

Result<DraftFile> SpareFiles::Draft(const Path& destination) {
  MutexLock lock(mutex_);
  if (files_.empty()) {
    lock.Unlock();
    return DraftFile::Create(destination);
  }
  Result<DraftFile> draft = DraftFile::Reuse(files_.back(), destination);
  files_.pop_back();
  return draft.ok() ? std::move(draft) : DraftFile::Create(destination);
}

Result<SpoolWriter> SpoolWriter::Create(const Path& folder, Participant participant,
                                        SpareFiles* spares) {
  const std::string name = SpoolFileName(participant.name);
  ASSIGN_OR_RETURN(DraftFile draft, spares != nullptr ? spares->Draft(folder / name)
                                                      : DraftFile::Create(folder / name));
  return SpoolWriter(std::move(draft), std::move(participant));
}

Status SpoolWriter::Append(ByteView frame) {
  const uint64_t end = offsets_.back() + frame.size();
  RETURN_IF_ERROR(draft_.file().WriteAt(offsets_.back(), frame));
  while (!frame.empty()) {
    uint64_t one = 1;
    frame = SkipRecords(frame, one);
    offsets_.push_back(end - frame.size());
  }
  return {};
}

Status SpoolWriter::Seal() {
  participant_.bytes = offsets_.back();
  const std::string json = ToJson(participant_);
  const uint64_t records = offsets_.size() - 1;
  const Footer footer{records, json.size(), Hash64(json, records)};
  const std::string trailer = std::string(AsText(std::as_bytes(std::span(offsets_)))) + json +
                              std::string(AsText(BytesOf(footer)));
  RETURN_IF_ERROR(draft_.file().WriteAt(participant_.bytes, AsBytes(trailer)));
  RETURN_IF_ERROR(draft_.file().Truncate(participant_.bytes + trailer.size()));
  return draft_.file().Sync();
}

Status SpoolWriter::Publish(const Path& spool_folder) {
  RETURN_IF_ERROR(MakeDirectories(spool_folder));  // A cleaner of empty folders may have come by.
  draft_.Redirect(spool_folder);
  RETURN_IF_ERROR(draft_.Rename());
  Status synced = SyncDirectory(draft_.destination().parent_path());
  if (!synced.ok()) Discard(draft_.destination());
  return synced;
}

Result<SpooledUpdate> SpooledUpdate::Open(const Path& path) {
  ASSIGN_OR_RETURN(File file, File::Open(path));
  ASSIGN_OR_RETURN(const uint64_t size, file.Size());
  const Status damaged = DataLoss("the spooled update {} is damaged", path.string());
  Footer footer{};
  if (size < sizeof(footer)) return damaged;
  const uint64_t json_end = size - sizeof(footer);
  RETURN_IF_ERROR(file.ReadAt(json_end, MutableBytesOf(footer)));
  if (footer.json_bytes > json_end) return damaged;

  Buffer json(footer.json_bytes);
  RETURN_IF_ERROR(file.ReadAt(json_end - json.size(), json.bytes()));
  if (Hash64(json.bytes(), footer.records) != footer.json_hash) return damaged;
  ASSIGN_OR_RETURN(Participant participant, FromJson<Participant>(AsText(json.bytes())));
  return SpooledUpdate(std::move(file), std::move(participant), footer.records);
}

Result<ChunkRecord> SpooledUpdate::Read(uint64_t position, Buffer& memory) const {
  std::optional<File> reopened;
  if (!file_) {
    ASSIGN_OR_RETURN(reopened, File::Open(path_));
  }
  const File& file = file_ ? *file_ : *reopened;
  std::array<uint64_t, 2> extent{};
  if (position < records_) {
    RETURN_IF_ERROR(
        file.ReadAt(participant_.bytes + position * sizeof(uint64_t), MutableBytesOf(extent)));
  }
  if (extent[0] >= extent[1] || extent[1] - extent[0] > kMaxFrameBytes) {
    return DataLoss("the spooled update {} has no chunk {}", path_.string(), position);
  }
  RETURN_IF_ERROR(file.ReadAt(extent[0], memory.Reset(extent[1] - extent[0])));
  ByteView bytes = memory.bytes();
  return Within(TakeRecord(bytes), "the spooled update {}", path_.native());
}

Status SpooledUpdate::Verify(const CodecRegistry& registry) const {
  Buffer memory;
  for (uint64_t position = 0; position < records_; ++position) {
    const Result<ChunkRecord> record = Read(position, memory);
    if (record.status().code() == StatusCode::kIoError) return record.status();
    if (!record.ok()) return DataLoss("{}", record.status().message());
    if (registry.Find(record->codec) == nullptr) {
      return NotFound("the accepted update from {} needs codec {}, which the job no longer has",
                      participant_.name, record->codec);
    }
  }
  return {};
}

Result<std::vector<SpooledUpdate>> OpenSpooledUpdates(const std::vector<Path>& paths) {
  const size_t most_open = FilesForUpdates();
  std::vector<SpooledUpdate> updates;
  for (const Path& path : paths) {
    ASSIGN_OR_RETURN(SpooledUpdate update, SpooledUpdate::Open(path));
    if (updates.size() >= most_open) update.Close();
    updates.push_back(std::move(update));
  }
  std::ranges::sort(updates, {}, [](const SpooledUpdate& update) -> const std::string& {
    return update.participant().name;
  });
  return updates;
}

std::vector<Participant> ParticipantsOf(const std::vector<SpooledUpdate>& updates) {
  std::vector<Participant> participants;
  participants.reserve(updates.size());
  for (const SpooledUpdate& update : updates) participants.push_back(update.participant());
  return participants;
}

}  // namespace fedpress
