#include "client/session/state_folder.h"

#include <charconv>
#include <utility>

#include "core/errors.h"
#include "core/hash.h"

namespace fedpress::internal {
namespace {

constexpr std::string_view kSignature = "fedpress client state, format 1";
constexpr std::string_view kJobPrefix = "job-";

struct FieldHeader {
  uint64_t size;
  uint64_t checksum;
};

}  // namespace

StateWriter::StateWriter(const File& file) : file_(file) { Text(kSignature); }

void StateWriter::Bytes(ByteView bytes) {
  const FieldHeader header{bytes.size(), Hash64(bytes)};
  for (const ByteView part : {BytesOf(header), bytes}) {
    if (status_.ok()) status_ = file_.WriteAt(offset_, part);
    offset_ += part.size();
  }
}

StateReader::StateReader(const File& file) : file_(file) {
  const Result<uint64_t> size = file.Size();
  status_ = size.status();
  if (size.ok()) size_ = *size;
  if (Text() != kSignature && status_.ok()) status_ = DataLoss("it has an unknown format");
}

Status StateReader::ReadField(Buffer& out) {
  FieldHeader header{};
  RETURN_IF_ERROR(file_.ReadAt(offset_, MutableBytesOf(header)));
  offset_ += sizeof(header);
  if (header.size > size_ - offset_) return DataLoss("it is cut short");
  RETURN_IF_ERROR(file_.ReadAt(offset_, out.Reset(header.size)));
  offset_ += header.size;
  return Hash64(out.bytes()) == header.checksum ? Status() : DataLoss("it fails its checksum");
}

void StateReader::Bytes(Buffer& out) {
  if (status_.ok()) status_ = ReadField(out);
  if (!status_.ok()) out.Reset(0);
}

std::string StateReader::Text() {
  Buffer field;
  Bytes(field);
  return std::string(AsText(field.bytes()));
}

uint64_t StateReader::Number() {
  const std::string field = Text();
  if (field.size() == sizeof(uint64_t)) return Load<uint64_t>(AsBytes(field));
  if (status_.ok()) status_ = DataLoss("expected a number, got {} bytes", field.size());
  return 0;
}

Status ReadStateFile(const Path& path, const std::function<Status(StateReader&)>& read) {
  ASSIGN_OR_RETURN(const File file, File::Open(path));
  StateReader reader(file);
  RETURN_IF_ERROR(reader.status());
  Status taken = read(reader);
  RETURN_IF_ERROR(reader.status());
  return taken;
}

Result<StateFolder> StateFolder::Open(const Path& path, Warn warn) {
  StateFolder folder;
  if (path.empty()) return folder;
  std::error_code ignored;
  folder.path_ = absolute(path, ignored);  // The app may change its working folder.
  folder.warn_ = std::move(warn);
  RETURN_IF_ERROR(MakeDirectories(folder.frozen_folder()));
  ASSIGN_OR_RETURN(folder.lock_, File::OpenOrCreate(path / "LOCK"));
  ASSIGN_OR_RETURN(const bool locked, folder.lock_->TryLock());
  if (!locked) return FailedPrecondition("another client is using {}", path.string());

  ASSIGN_OR_RETURN(const std::vector<Path> entries, ListDirectory(path));
  for (const Path& entry : entries) {
    const std::string name = entry.filename().string();
    if (!name.starts_with(kJobPrefix) || name.size() != kJobPrefix.size() + 16) continue;
    std::from_chars(name.data() + kJobPrefix.size(), name.data() + name.size(), folder.job_id_, 16);
  }
  DiscardDrafts(folder.JobFolder());
  DiscardDrafts(folder.frozen_folder());
  return folder;
}

Path StateFolder::JobFolder() const {
  return path_ / fmt::format("{}{:016x}", kJobPrefix, job_id_);
}

void StateFolder::SwitchJob(uint64_t job_id) {
  if (enabled()) Discard(JobFolder());
  job_id_ = job_id;
}

void StateFolder::Save(const std::string& name,
                       const std::function<void(StateWriter&)>& write) const {
  if (!enabled() || !unreadable_.ok()) return;
  const auto save = [&]() -> Status {
    RETURN_IF_ERROR(MakeDirectories(JobFolder()));
    ASSIGN_OR_RETURN(DraftFile draft, DraftFile::Create(PathOf(name), Access::kOwnerOnly));
    StateWriter writer(draft.file());
    write(writer);
    RETURN_IF_ERROR(writer.status());
    return draft.Publish();
  };
  if (const Status saved = save(); !saved.ok()) {
    warn_(fmt::format("the {} will not survive a restart: {}", name, saved.message()));
    Drop(name);  // An older one would be wrong.
  }
}

bool StateFolder::Load(const std::string& name,
                       const std::function<Status(StateReader&)>& read) const {
  const Path path = PathOf(name);
  if (!enabled() || !Exists(path)) return false;
  const Status loaded = ReadStateFile(path, read);
  if (!loaded.ok()) WarnOfDamage(path, loaded);
  return loaded.ok();
}

void StateFolder::Drop(const std::string& name) const {
  if (enabled() && unreadable_.ok()) Discard(PathOf(name));
}

Result<std::vector<std::string>> StateFolder::Marks(const std::string& kind) const {
  std::vector<std::string> values;
  if (!enabled()) return values;
  ASSIGN_OR_RETURN(const std::vector<Path> entries, ListDirectory(MarksFolder()));
  for (const Path& entry : entries) {
    const std::string name = entry.filename().string();
    if (name.starts_with(kind + "-")) values.push_back(name.substr(kind.size() + 1));
  }
  return values;
}

Status StateFolder::SetMark(const std::string& kind, const std::string& value) const {
  if (!enabled()) return {};
  const auto path_of = [&](const std::string& text) { return MarksFolder() / (kind + "-" + text); };
  ASSIGN_OR_RETURN(const std::vector<std::string> earlier, Marks(kind));
  RETURN_IF_ERROR(MakeDirectories(MarksFolder()));
  ASSIGN_OR_RETURN(const File mark, File::OpenOrCreate(path_of(value)));
  RETURN_IF_ERROR(mark.Sync());
  RETURN_IF_ERROR(SyncDirectory(MarksFolder()));
  for (const std::string& other : earlier) {
    if (other != value) Discard(path_of(other));
  }
  return {};
}

Status StateFolder::FinishLoading() {
  is_loading_ = false;
  return std::exchange(unreadable_, {});
}

void StateFolder::WarnOfDamage(const Path& path, const Status& why) const {
  if (!unreadable_.ok()) return;
  if (why.code() == StatusCode::kIoError) {
    if (!is_loading_) return warn_(why.message());
    unreadable_ = why;
    return;
  }
  warn_(fmt::format("dropped {}, which is damaged: {}", path.string(), why.message()));
  Discard(path);
}

}  // namespace fedpress::internal
