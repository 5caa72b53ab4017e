#include "core/file.h"

#include <system_error>

#include "core/errors.h"
#include "core/hash.h"
#include "core/platform/file_system.h"

namespace fedpress {

std::string ToUtf8(const Path& path) {
  const std::u8string text = path.u8string();
  return {text.begin(), text.end()};
}

Path PathFromUtf8(std::string_view text) { return std::u8string(text.begin(), text.end()); }

Status FileError(std::string_view action, const Path& path, std::error_code error) {
  return {
      error == std::errc::no_such_file_or_directory ? StatusCode::kNotFound : StatusCode::kIoError,
      fmt::format("cannot {} {}: {}", action, ToUtf8(path), error.message())};
}

Path DraftNameIn(const Path& directory) {
  return directory / fmt::format(".{:016x}{}", RandomId(), DraftFile::kExtension);
}

Result<File> File::OpenAs(const Path& path, OpenMode mode, Access access) {
  std::error_code error;
  const int descriptor = OpenDescriptor(path, mode, access, error);
  if (!error) return File(descriptor, path);
  if (path.extension() == DraftFile::kExtension)
    return FileError("create a file in", ParentOf(path), error);
  return FileError(mode == OpenMode::kRead ? "open" : "create", path, error);
}

Result<File> File::Open(const Path& path) { return OpenAs(path, OpenMode::kRead, Access::kShared); }

Result<File> File::Create(const Path& path, Access access) {
  return OpenAs(path, OpenMode::kCreate, access);
}

Result<File> File::OpenOrCreate(const Path& path) {
  return OpenAs(path, OpenMode::kOpenOrCreate, Access::kShared);
}

File::File(File&& other) noexcept
    : descriptor_(std::exchange(other.descriptor_, -1)), path_(std::move(other.path_)) {}

File& File::operator=(File&& other) noexcept {
  std::swap(descriptor_, other.descriptor_);
  std::swap(path_, other.path_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) CloseDescriptor(descriptor_);
}

Result<DraftFile> DraftFile::Create(const Path& destination, Access access) {
  // Renaming over a device, such as /dev/stdout, would replace the device.
  if (IsSpecialFile(destination))
    return InvalidArgument("cannot write {}: it is not a regular file", ToUtf8(destination));
  ASSIGN_OR_RETURN(File file, File::Create(DraftNameIn(ParentOf(destination)), access));
  return DraftFile(std::move(file), destination);
}

Result<DraftFile> DraftFile::Reuse(const Path& spare, const Path& destination) {
  const Path path = DraftNameIn(ParentOf(destination));
  if (const std::error_code error = RenameFile(spare, path)) return FileError("move", spare, error);
  Result<File> file = File::OpenOrCreate(path);
  if (file.ok()) return DraftFile(*std::move(file), destination);
  Discard(path);
  return file.status();
}

DraftFile::DraftFile(DraftFile&& other) noexcept
    : file_(std::move(other.file_)),
      destination_(std::move(other.destination_)),
      is_draft_(std::exchange(other.is_draft_, false)) {}

DraftFile::~DraftFile() {
  if (is_draft_) Discard(file_.path());
}

Status DraftFile::Publish() {
  RETURN_IF_ERROR(file_.Sync());
  RETURN_IF_ERROR(Rename());
  return SyncDirectory(ParentOf(destination_));
}

Status DraftFile::Rename() {
  if (const std::error_code error = RenameFile(file_.path(), destination_))
    return FileError("write", destination_, error);
  is_draft_ = false;
  return {};
}

Status WriteFile(const Path& path, std::string_view contents, Access access) {
  ASSIGN_OR_RETURN(DraftFile draft, DraftFile::Create(path, access));
  RETURN_IF_ERROR(draft.file().WriteAt(0, AsBytes(contents)));
  return draft.Publish();
}

Status ReplaceWith(const Path& to, const Path& from) {
  if (const std::error_code error = RenameFile(from, to)) return FileError("write", to, error);
  return SyncDirectory(ParentOf(to));
}

bool Exists(const Path& path) {
  const Result<bool> present = IsPresent(path);
  return !present.ok() || *present;
}

std::vector<Path> EntriesOf(const Path& folder) {
  Result<std::vector<Path>> entries = ListDirectory(folder);
  return entries.ok() ? *std::move(entries) : std::vector<Path>();
}

void DiscardDrafts(const Path& folder) {
  for (const Path& entry : EntriesOf(folder)) {
    if (entry.filename().native().starts_with('.') && entry.extension() == DraftFile::kExtension)
      Discard(entry);
  }
}

}  // namespace fedpress
