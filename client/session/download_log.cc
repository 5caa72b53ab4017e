#include "client/session/download_log.h"

#include <utility>

namespace fedpress::internal {
namespace {

constexpr const char* kDownloadFile = "download";

std::optional<DownloadLog::Start> ReadStart(StateReader& reader) {
  DownloadLog::Start start;
  reader.Number();
  reader.Number();
  const bool is_read =
      start.request.ParseFromString(reader.Text()) && start.header.ParseFromString(reader.Text());
  return is_read && reader.status().ok() ? std::optional(start) : std::nullopt;
}

}  // namespace

// The first two fields are those that a model's file has in either format.
void DownloadLog::Begin(Start start, uint64_t patches_in_a_row) {
  Drop();
  if (!folder_.enabled()) return;
  const Result<SharedFile> file =
      SharedFileOf(File::Create(folder_.PathOf(kDownloadFile), Access::kOwnerOnly));
  writer_ = file.ok() ? StateWriter(*file, StateFormat::kChunks) : StateWriter(file.status());
  start.header.clear_manifest();
  writer_.Number(start.header.version());
  writer_.Number(patches_in_a_row);
  writer_.Text(start.request.SerializeAsString());
  writer_.Text(start.header.SerializeAsString());
}

std::optional<FieldPlace> DownloadLog::Add(ByteView record) {
  FieldPlace place = writer_.next();
  writer_.Bytes(record);
  return writer_.status().ok() ? std::optional(std::move(place)) : std::nullopt;
}

// If that fails the log stays where it is, since the held model reads its records.
void DownloadLog::KeepAs(const std::string& name, const std::function<void(StateWriter&)>& write) {
  StateWriter writer = std::exchange(writer_, {});
  writer.Bytes({});
  write(writer);
  const Status synced = writer.status().ok() ? writer.next().file->Sync() : writer.status();
  if (!synced.ok()) return folder_.NoteUnsaved(name, synced);
  folder_.Rename(kDownloadFile, name);
}

void DownloadLog::Drop() {
  writer_ = {};
  folder_.Drop(kDownloadFile);
}

uint64_t DownloadLog::BytesOf(uint64_t version) const {
  if (!folder_.Has(kDownloadFile)) return 0;
  const Result<SharedFile> file = SharedFileOf(File::Open(folder_.PathOf(kDownloadFile)));
  if (!file.ok()) return 0;
  StateReader reader(*file);
  const std::optional<Start> start = ReadStart(reader);
  const Result<uint64_t> size = (*file)->Size();
  return start && start->header.version() == version && size.ok() ? *size : 0;
}

void DownloadLog::Replay(const std::function<bool(const Start&)>& begin,
                         const std::function<bool(ByteView, const FieldPlace&)>& take) {
  if (!folder_.Has(kDownloadFile)) return;
  const Result<SharedFile> file = SharedFileOf(File::OpenOrCreate(folder_.PathOf(kDownloadFile)));
  if (!file.ok()) return;
  StateReader reader(*file);
  if (const std::optional<Start> start = ReadStart(reader); !start || !begin(*start)) return;
  FieldPlace end = reader.next();
  for (Buffer record; reader.has_more(); end = reader.next()) {
    reader.Bytes(record);
    if (record.empty() || !take(record.bytes(), end)) break;
  }
  const Status cut = end.file->Truncate(end.offset);
  writer_ = cut.ok() ? StateWriter(end) : StateWriter(cut);
}

}  // namespace fedpress::internal
