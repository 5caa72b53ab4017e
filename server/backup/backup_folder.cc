#include "server/backup/backup_folder.h"

#include <algorithm>
#include <set>
#include <system_error>
#include <vector>

#include "core/crypto.h"
#include "core/errors.h"

namespace fedpress {
namespace {

// As sha256sum writes it.
std::string ChecksumLine(const std::string& sha256, const std::string& name) {
  std::string escaped;
  for (const char letter : name) {
    if (letter == '\\' || letter == '\n') escaped += '\\';
    escaped += letter == '\n' ? 'n' : letter;
  }
  return fmt::format("{}{}  {}\n", escaped == name ? "" : "\\", sha256, escaped);
}

}  // namespace

Result<BackupFolder> BackupFolder::Create(const Path& destination) {
  const Path path = Absolute(destination / ".").lexically_normal().parent_path();
  std::error_code error;
  if (Exists(path) && !(is_directory(path, error) && is_empty(path, error)))
    return InvalidArgument("{} exists; give each backup a new folder", destination.string());
  RETURN_IF_ERROR(MakeDirectories(path.parent_path()));
  ASSIGN_OR_RETURN(ScratchFolder draft, ScratchFolder::Create(path.parent_path()));
  return BackupFolder(std::move(draft), path);
}

Result<File> BackupFolder::CreateFile(const Path& name) {
  RETURN_IF_ERROR(MakeDirectories((draft_.path() / name).parent_path()));
  return File::Create(draft_.path() / name, Access::kOwnerOnly);
}

// A log may grow meanwhile, and is copied as far as it reached at the start.
Status BackupFolder::Copy(const File& source, const Path& name, const std::string& sha256) {
  constexpr uint64_t kBlockBytes = 1 << 20;
  if (Has(name)) return {};
  ASSIGN_OR_RETURN(const uint64_t size, source.Size());
  ASSIGN_OR_RETURN(const File copy, CreateFile(name));
  std::vector<std::byte> block;
  for (uint64_t offset = 0; offset < size; offset += block.size()) {
    block.resize(std::min(kBlockBytes, size - offset));
    RETURN_IF_ERROR(source.ReadAt(offset, block));
    RETURN_IF_ERROR(copy.WriteAt(offset, block));
  }
  copy.BeginSync();
  ASSIGN_OR_RETURN(sums_[name], Sha256(copy));
  if (!sha256.empty() && sums_[name] != sha256)
    return DataLoss("{} is damaged: its SHA-256 is not the recorded one", source.path().string());
  std::error_code gone;
  const std::filesystem::file_status original = status(source.path(), gone);
  if (!gone) permissions(copy.path(), original.permissions(), gone);
  return {};
}

Status BackupFolder::CopyIfPresent(const Path& source, const Path& name,
                                   const std::string& sha256) {
  const Result<File> file = File::Open(source);
  if (file.status().code() == StatusCode::kNotFound) return {};
  RETURN_IF_ERROR(file.status());
  return Copy(*file, name, sha256);
}

Status BackupFolder::Write(const Path& name, std::string_view text) {
  ASSIGN_OR_RETURN(const File file, CreateFile(name));
  sums_[name] = Sha256(text);
  return file.WriteAt(0, AsBytes(text));
}

void BackupFolder::Drop(const Path& name) {
  Discard(draft_.path() / name);
  std::erase_if(sums_, [&](const auto& entry) { return !Exists(draft_.path() / entry.first); });
}

Result<uint64_t> BackupFolder::Finish() {
  std::string sums;
  for (const auto& [name, sha256] : sums_) sums += ChecksumLine(sha256, name);
  RETURN_IF_ERROR(Write("SHA256SUMS", sums));
  uint64_t bytes = 0;
  std::set<Path> folders;
  for (const auto& [name, sha256] : sums_) {
    ASSIGN_OR_RETURN(const File file, File::Open(draft_.path() / name));
    RETURN_IF_ERROR(file.Sync());
    ASSIGN_OR_RETURN(const uint64_t size, file.Size());
    bytes += size;
    folders.insert(file.path().parent_path());
  }
  for (const Path& folder : folders) RETURN_IF_ERROR(SyncDirectory(folder));
  RETURN_IF_ERROR(ReplaceWith(destination_, draft_.path()));
  return bytes;
}

}  // namespace fedpress
