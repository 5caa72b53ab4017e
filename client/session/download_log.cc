#include "client/session/download_log.h"

#include <utility>

#include "compression/frame.h"

namespace fedpress::internal {
namespace {

constexpr const char* kDownloadFile = "download";

std::optional<DownloadLog::Start> ReadStart(StateReader& reader) {
  DownloadLog::Start start;
  const bool is_read =
      start.request.ParseFromString(reader.Text()) && start.header.ParseFromString(reader.Text());
  return is_read && reader.status().ok() ? std::optional(start) : std::nullopt;
}

}  // namespace

void DownloadLog::Begin(Start start) {
  Drop();
  if (!folder_.enabled() || start.header.total_bytes() <= kMaxFrameBytes) return;
  Result<File> file = File::Create(folder_.PathOf(kDownloadFile), Access::kOwnerOnly);
  if (!file.ok()) return;
  start.header.clear_manifest();
  writer_.emplace(file_.emplace(*std::move(file)));
  writer_->Text(start.request.SerializeAsString());
  writer_->Text(start.header.SerializeAsString());
}

// The disk is better spent on the model itself, whose saving warns if it fails too.
void DownloadLog::Add(ByteView frame) {
  if (!writer_) return;
  writer_->Bytes(frame);
  if (!writer_->status().ok()) Drop();
}

void DownloadLog::Drop() {
  writer_.reset();
  file_.reset();
  folder_.Drop(kDownloadFile);
}

uint64_t DownloadLog::BytesOf(uint64_t version) const {
  if (!folder_.Has(kDownloadFile)) return 0;
  const Result<File> file = File::Open(folder_.PathOf(kDownloadFile));
  if (!file.ok()) return 0;
  StateReader reader(*file);
  const std::optional<Start> start = ReadStart(reader);
  const Result<uint64_t> size = file->Size();
  return start && start->header.version() == version && size.ok() ? *size : 0;
}

void DownloadLog::Replay(const std::function<bool(const Start&)>& begin,
                         const std::function<bool(ByteView)>& take) {
  if (!folder_.Has(kDownloadFile)) return;
  Result<File> file = File::OpenOrCreate(folder_.PathOf(kDownloadFile));
  if (!file.ok()) return;
  StateReader reader(*file);
  if (const std::optional<Start> start = ReadStart(reader); !start || !begin(*start)) return;
  uint64_t end = reader.offset();
  for (Buffer frame; reader.has_more(); end = reader.offset()) {
    reader.Bytes(frame);
    if (!reader.status().ok() || !take(frame.bytes())) break;
  }
  if (file->Truncate(end).ok()) writer_.emplace(file_.emplace(*std::move(file)), end);
}

}  // namespace fedpress::internal
