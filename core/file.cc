#include "core/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <fstream>
#include <system_error>

#include "core/errors.h"
#include "core/hash.h"
#include "core/text.h"

namespace fedpress {
namespace {

Status SystemError(std::string_view action, const Path& path, int error = errno) {
  return {error == ENOENT ? StatusCode::kNotFound : StatusCode::kIoError,
          fmt::format("cannot {} {}: {}", action, path.string(),
                      std::generic_category().message(error))};
}

Path ParentOf(const Path& path) { return path.has_parent_path() ? path.parent_path() : "."; }

Path DraftNameIn(const Path& directory) {
  return directory / fmt::format(".{:016x}{}", RandomId(), DraftFile::kExtension);
}

struct flock WholeFileLock() {
  struct flock lock{};
  lock.l_type = F_WRLCK;
  lock.l_whence = SEEK_SET;
  return lock;
}

}  // namespace

Result<File> File::OpenWith(const Path& path, int flags, Access access) {
  const int descriptor =
      ::open(path.c_str(), flags | O_CLOEXEC, access == Access::kOwnerOnly ? 0600 : 0666);
  if (descriptor >= 0) return File(descriptor, path);
  if (path.extension() == DraftFile::kExtension) {
    return SystemError("create a file in", ParentOf(path));
  }
  return SystemError((flags & O_CREAT) != 0 ? "create" : "open", path);
}

Result<File> File::Open(const Path& path) {
  return OpenWith(path, O_RDONLY | O_NONBLOCK, Access::kShared);  // Or a named pipe would hang.
}

Result<File> File::Create(const Path& path, Access access) {
  return OpenWith(path, O_RDWR | O_CREAT | O_EXCL, access);
}

Result<File> File::OpenOrCreate(const Path& path) {
  return OpenWith(path, O_RDWR | O_CREAT, Access::kShared);
}

Result<File> File::CreateUnnamed(const Path& directory) {
  ASSIGN_OR_RETURN(File file, Create(DraftNameIn(directory), Access::kOwnerOnly));
  Discard(file.path());
  return file;
}

File::File(File&& other) noexcept
    : descriptor_(std::exchange(other.descriptor_, -1)), path_(std::move(other.path_)) {}

File& File::operator=(File&& other) noexcept {
  std::swap(descriptor_, other.descriptor_);
  std::swap(path_, other.path_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

Result<uint64_t> File::Size() const {
  struct stat facts{};
  if (::fstat(descriptor_, &facts) != 0) return SystemError("examine", path_);
  if (S_ISDIR(facts.st_mode)) return SystemError("read", path_, EISDIR);
  if (!S_ISREG(facts.st_mode)) return IoError("{} is not a regular file", path_.string());
  return static_cast<uint64_t>(facts.st_size);
}

Result<Mapping> File::Map() const {
  ASSIGN_OR_RETURN(const uint64_t size, Size());
  if (size == 0) return Mapping{};
  void* address = ::mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor_, 0);
  if (address == MAP_FAILED) return SystemError("map", path_);
  return Mapping{{static_cast<const std::byte*>(address), size},
                 std::shared_ptr<void>(address, [size](void* start) { ::munmap(start, size); })};
}

Status File::ReadAt(uint64_t offset, MutableBytes target) const {
  while (!target.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(
        ::pread(descriptor_, target.data(), target.size(), static_cast<off_t>(offset)));
    if (count < 0) return SystemError("read", path_);
    if (count == 0) return DataLoss("{} ends early, at byte {}", path_.string(), offset);
    offset += static_cast<size_t>(count);
    target = target.subspan(static_cast<size_t>(count));
  }
  return {};
}

Status File::WriteAt(uint64_t offset, ByteView bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(
        ::pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset)));
    if (count < 0) return SystemError("write", path_);
    offset += static_cast<size_t>(count);
    bytes = bytes.subspan(static_cast<size_t>(count));
  }
  return {};
}

Status File::Allocate(uint64_t size) const {
  // A request that fails would first fill the disk, for everyone who uses it.
  struct statvfs disk{};
  const bool may_fit = ::fstatvfs(descriptor_, &disk) != 0 || disk.f_blocks == 0 ||
                       size / disk.f_frsize <= disk.f_bavail;
  const int error = may_fit ? ::posix_fallocate(descriptor_, 0, static_cast<off_t>(size)) : ENOSPC;
  if (error == 0) return {};
  return SystemError(fmt::format("reserve {} in", HumanBytes(size)), ParentOf(path_), error);
}

Status File::Truncate(uint64_t size) const {
  return ::ftruncate(descriptor_, static_cast<off_t>(size)) == 0 ? Status()
                                                                 : SystemError("write", path_);
}

void File::BeginSync() const { ::sync_file_range(descriptor_, 0, 0, SYNC_FILE_RANGE_WRITE); }

Status File::Sync() const {
  return ::fsync(descriptor_) == 0 ? Status() : SystemError("sync", path_);
}

Result<bool> File::TryLock(bool shares) const {
  struct flock lock = WholeFileLock();
  if (shares) lock.l_type = F_RDLCK;
  if (::fcntl(descriptor_, F_OFD_SETLK, &lock) == 0) return true;
  if (errno == EAGAIN || errno == EACCES) return false;
  return SystemError("lock", path_);
}

Result<bool> File::IsLockedByAnother() const {
  struct flock lock = WholeFileLock();
  if (::fcntl(descriptor_, F_OFD_GETLK, &lock) != 0) return SystemError("test the lock on", path_);
  return lock.l_type != F_UNLCK;
}

Result<DraftFile> DraftFile::Create(const Path& destination, Access access) {
  // Renaming over a device, such as /dev/stdout, would replace the device.
  std::error_code ignored;
  const auto existing = std::filesystem::status(destination, ignored);
  if (exists(existing) && !is_regular_file(existing)) {
    return InvalidArgument("cannot write {}: it is not a regular file", destination.string());
  }
  ASSIGN_OR_RETURN(File file, File::Create(DraftNameIn(ParentOf(destination)), access));
  return DraftFile(std::move(file), destination);
}

Result<DraftFile> DraftFile::Reuse(const Path& spare, const Path& destination) {
  const Path path = DraftNameIn(ParentOf(destination));
  if (::rename(spare.c_str(), path.c_str()) != 0) return SystemError("move", spare);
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
  if (::rename(file_.path().c_str(), destination_.c_str()) != 0) {
    return SystemError("write", destination_);
  }
  is_draft_ = false;
  return {};
}

Result<ScratchFolder> ScratchFolder::Create(const Path& parent) {
  Path path = DraftNameIn(parent);
  if (::mkdir(path.c_str(), 0700) != 0) return SystemError("create a folder in", parent);
  return ScratchFolder(std::move(path));
}

ScratchFolder::~ScratchFolder() {
  if (!path_.empty()) Discard(path_);
}

Result<std::string> ReadFile(const Path& path, size_t max_bytes) {
  std::ifstream stream(path, std::ios::binary);
  if (!stream) return SystemError("open", path);
  std::string contents;
  std::array<char, 16384> block{};
  while (stream.read(block.data(), block.size()).gcount() > 0) {
    contents.append(block.data(), static_cast<size_t>(stream.gcount()));
    if (contents.size() > max_bytes) {
      return InvalidArgument("{} is larger than the limit of {} for this kind of file",
                             path.string(), HumanBytes(max_bytes));
    }
  }
  if (stream.bad()) return SystemError("read", path);
  return contents;
}

Status WriteFile(const Path& path, std::string_view contents, Access access) {
  ASSIGN_OR_RETURN(DraftFile draft, DraftFile::Create(path, access));
  RETURN_IF_ERROR(draft.file().WriteAt(0, AsBytes(contents)));
  return draft.Publish();
}

Status MakeDirectories(const Path& path) {
  std::error_code ignored;
  if (path.empty() || is_directory(path, ignored)) return {};
  if (!path.has_filename()) return MakeDirectories(path.parent_path());
  RETURN_IF_ERROR(MakeDirectories(path.parent_path()));
  if (::mkdir(path.c_str(), 0777) != 0) {
    const int error = errno;
    if (!is_directory(path, ignored)) return SystemError("create the folder", path, error);
  }
  Status synced = SyncDirectory(ParentOf(path));
  if (!synced.ok()) ::rmdir(path.c_str());  // Or a second try would take it for durable.
  return synced;
}

Status SyncDirectory(const Path& path) {
  ASSIGN_OR_RETURN(const File directory, File::Open(path));
  return directory.Sync();
}

Result<std::vector<Path>> ListDirectory(const Path& path) {
  std::vector<Path> entries;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(path, error), end; !error && entry != end;
       entry.increment(error)) {
    entries.push_back(entry->path());
  }
  if (error && error.value() != ENOENT) return SystemError("list", path, error.value());
  std::ranges::sort(entries);
  return entries;
}

Result<bool> IsPresent(const Path& path) {
  struct stat facts{};
  if (::stat(path.c_str(), &facts) == 0) return true;
  if (errno == ENOENT || errno == ENOTDIR) return false;
  return SystemError("examine", path);
}

bool Exists(const Path& path) {
  const Result<bool> present = IsPresent(path);
  return !present.ok() || *present;
}

Status RestrictToOwner(const Path& path) {
  struct stat facts{};
  if (::stat(path.c_str(), &facts) != 0) return SystemError("examine", path);
  if ((facts.st_mode & (S_IRWXG | S_IRWXO)) == 0) return {};
  if (::chmod(path.c_str(), facts.st_mode & S_IRWXU) == 0) return {};
  return SystemError("keep other users from reading", path);
}

void MatchOwner(const Path& path, const Path& other) {
  struct stat facts{};
  if (::stat(other.c_str(), &facts) == 0)
    std::ignore = ::lchown(path.c_str(), facts.st_uid, facts.st_gid);
}

void Discard(const Path& path) {
  std::error_code ignored;
  remove_all(path, ignored);
}

void DiscardDrafts(const Path& folder) {
  const Result<std::vector<Path>> entries = ListDirectory(folder);
  if (!entries.ok()) return;
  for (const Path& entry : *entries) {
    if (entry.filename().native().starts_with('.') && entry.extension() == DraftFile::kExtension)
      Discard(entry);
  }
}

}  // namespace fedpress
