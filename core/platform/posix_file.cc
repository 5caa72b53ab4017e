// Files on Linux, Android and Apple's systems.

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>

#include "core/errors.h"
#include "core/platform/file_system.h"
#include "core/platform/old_glibc.h"
#include "core/throwaway.h"

namespace fedpress {
namespace {

std::atomic<bool> files_are_throwaway = false;

}  // namespace

void TreatFilesAsThrowaway() { files_are_throwaway = true; }

int OpenDescriptor(const Path& path, OpenMode mode, Access access, std::error_code& error) {
  const int flags = mode == OpenMode::kRead ? O_RDONLY | O_NONBLOCK  // Or a named pipe would hang.
                    : mode == OpenMode::kCreate ? O_RDWR | O_CREAT | O_EXCL
                                                : O_RDWR | O_CREAT;
  const int descriptor =
      ::open(path.c_str(), flags | O_CLOEXEC, access == Access::kOwnerOnly ? 0600 : 0666);
  if (descriptor < 0) error = Errno();
  return descriptor;
}

void CloseDescriptor(int descriptor) { ::close(descriptor); }

std::error_code RenameFile(const Path& from, const Path& to) {
  return ::rename(from.c_str(), to.c_str()) == 0 ? std::error_code() : Errno();
}

Result<uint64_t> File::Size() const {
  struct stat facts{};
  if (::fstat(descriptor_, &facts) != 0) return FileError("examine", path_);
  if (S_ISDIR(facts.st_mode)) return FileError("read", path_, Errno(EISDIR));
  if (!S_ISREG(facts.st_mode)) return IoError("{} is not a regular file", ToUtf8(path_));
  return static_cast<uint64_t>(facts.st_size);
}

Status File::ReadAt(uint64_t offset, MutableBytes target) const {
  while (!target.empty()) {
    const ssize_t count =
        ::pread(descriptor_, target.data(), target.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return FileError("read", path_);
    if (count == 0) return DataLoss("{} ends early, at byte {}", ToUtf8(path_), offset);
    offset += static_cast<size_t>(count);
    target = target.subspan(static_cast<size_t>(count));
  }
  return {};
}

Status File::WriteAt(uint64_t offset, ByteView bytes) const {
  while (!bytes.empty()) {
    const ssize_t count =
        ::pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return FileError("write", path_);
    offset += static_cast<size_t>(count);
    bytes = bytes.subspan(static_cast<size_t>(count));
  }
  return {};
}

Status File::Truncate(uint64_t size) const {
  return ::ftruncate(descriptor_, static_cast<off_t>(size)) == 0 ? Status()
                                                                 : FileError("write", path_);
}

Status File::Sync() const {
  if (files_are_throwaway) return {};
#ifdef __APPLE__  // There, fsync leaves the data in the drive's cache.
  if (::fcntl(descriptor_, F_FULLFSYNC) == 0) return {};
#endif
  return ::fsync(descriptor_) == 0 ? Status() : FileError("sync", path_);
}

Result<bool> File::TryLock(bool shares) const {
#ifdef __APPLE__
  if (::flock(descriptor_, LOCK_NB | (shares ? LOCK_SH : LOCK_EX)) == 0) return true;
#else
  struct flock whole_file{};
  whole_file.l_type = shares ? F_RDLCK : F_WRLCK;
  if (::fcntl(descriptor_, F_OFD_SETLK, &whole_file) == 0) return true;
#endif
  if (errno == EAGAIN || errno == EACCES) return false;
  return FileError("lock", path_);
}

Status MakeDirectories(const Path& path) {
  std::error_code ignored;
  if (path.empty() || is_directory(path, ignored)) return {};
  if (!path.has_filename()) return MakeDirectories(path.parent_path());
  RETURN_IF_ERROR(MakeDirectories(path.parent_path()));
  if (::mkdir(path.c_str(), 0777) != 0) {
    const int error = errno;
    if (!is_directory(path, ignored)) return FileError("create the folder", path, Errno(error));
  }
  Status synced = SyncDirectory(ParentOf(path));
  if (!synced.ok()) ::rmdir(path.c_str());  // Or a second try would take it for durable.
  return synced;
}

Status SyncDirectory(const Path& path) {
  ASSIGN_OR_RETURN(const File directory, File::Open(path));
  return directory.Sync();
}

Result<bool> IsPresent(const Path& path) {
  struct stat facts{};
  if (::stat(path.c_str(), &facts) == 0) return true;
  if (errno == ENOENT || errno == ENOTDIR) return false;
  return FileError("examine", path);
}

void Discard(const Path& path) {
  std::error_code ignored;
  remove_all(path, ignored);
}

}  // namespace fedpress
