// What only the server and the tools do with files.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <tuple>

#include "core/errors.h"
#include "core/platform/file_system.h"
#include "core/platform/old_glibc.h"
#include "core/text.h"

namespace fedpress {

Result<File> File::CreateUnnamed(const Path& directory) {
  ASSIGN_OR_RETURN(File file, Create(DraftNameIn(directory), Access::kOwnerOnly));
  Discard(file.path());
  return file;
}

Result<Mapping> File::Map() const {
  ASSIGN_OR_RETURN(const uint64_t size, Size());
  if (size == 0) return Mapping{};
  void* address = ::mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor_, 0);
  if (address == MAP_FAILED) return FileError("map", path_);
  return Mapping{{static_cast<const std::byte*>(address), size},
                 std::shared_ptr<void>(address, [size](void* start) { ::munmap(start, size); })};
}

Status File::Allocate(uint64_t size) const {
  // A request that fails would first fill the disk, for everyone who uses it.
  struct statvfs disk{};
  const bool may_fit = ::fstatvfs(descriptor_, &disk) != 0 || disk.f_blocks == 0 ||
                       size / disk.f_frsize <= disk.f_bavail;
  const int error = may_fit ? ::posix_fallocate(descriptor_, 0, static_cast<off_t>(size)) : ENOSPC;
  if (error == 0) return {};
  return FileError(fmt::format("reserve {} in", HumanBytes(size)), ParentOf(path_), Errno(error));
}

void File::BeginSync() const { ::sync_file_range(descriptor_, 0, 0, SYNC_FILE_RANGE_WRITE); }

Result<bool> File::IsLockedByAnother() const {
  struct flock whole_file{};
  whole_file.l_type = F_WRLCK;
  if (::fcntl(descriptor_, F_OFD_GETLK, &whole_file) != 0)
    return FileError("test the lock on", path_);
  return whole_file.l_type != F_UNLCK;
}

Result<ScratchFolder> ScratchFolder::Create(const Path& parent) {
  Path path = DraftNameIn(parent);
  if (::mkdir(path.c_str(), 0700) != 0) return FileError("create a folder in", parent);
  return ScratchFolder(std::move(path));
}

ScratchFolder::~ScratchFolder() {
  if (!path_.empty()) Discard(path_);
}

Status RestrictToOwner(const Path& path) {
  struct stat facts{};
  if (::stat(path.c_str(), &facts) != 0) return FileError("examine", path);
  if ((facts.st_mode & (S_IRWXG | S_IRWXO)) == 0) return {};
  if (::chmod(path.c_str(), facts.st_mode & S_IRWXU) == 0) return {};
  return FileError("keep other users from reading", path);
}

void MatchOwner(const Path& path, const Path& other) {
  struct stat facts{};
  if (::stat(other.c_str(), &facts) == 0)
    std::ignore = ::lchown(path.c_str(), facts.st_uid, facts.st_gid);
}

}  // namespace fedpress
