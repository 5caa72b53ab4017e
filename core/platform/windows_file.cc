// Files on Windows. A new file has the rights of its folder, whatever its Access.

#include <windows.h>

#include <algorithm>

#include "core/errors.h"
#include "core/platform/file_system.h"

namespace fedpress {
namespace {

constexpr size_t kMostBytesAtOnce = 1 << 30;

std::error_code LastError() { return {static_cast<int>(::GetLastError()), std::system_category()}; }

// Only the low 32 bits of a handle count.
HANDLE HandleOf(int descriptor) { return LongToHandle(descriptor); }

OVERLAPPED At(uint64_t offset) {
  OVERLAPPED place{};
  place.Offset = static_cast<DWORD>(offset);
  place.OffsetHigh = static_cast<DWORD>(offset >> 32);
  return place;
}

}  // namespace

int OpenDescriptor(const Path& path, OpenMode mode, Access /*access*/, std::error_code& error) {
  const DWORD rights = mode == OpenMode::kRead ? GENERIC_READ : GENERIC_READ | GENERIC_WRITE;
  const DWORD creation = mode == OpenMode::kRead     ? OPEN_EXISTING
                         : mode == OpenMode::kCreate ? CREATE_NEW
                                                     : OPEN_ALWAYS;
  HANDLE handle =
      ::CreateFileW(path.c_str(), rights, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE,
                    nullptr, creation, FILE_ATTRIBUTE_NORMAL, nullptr);
  if (handle == INVALID_HANDLE_VALUE) error = LastError();
  return HandleToLong(handle);
}

void CloseDescriptor(int descriptor) { ::CloseHandle(HandleOf(descriptor)); }

std::error_code RenameFile(const Path& from, const Path& to) {
  const DWORD flags = MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH;
  return ::MoveFileExW(from.c_str(), to.c_str(), flags) != 0 ? std::error_code() : LastError();
}

Result<uint64_t> File::Size() const {
  LARGE_INTEGER size{};
  if (::GetFileSizeEx(HandleOf(descriptor_), &size) == 0)
    return FileError("examine", path_, LastError());
  return static_cast<uint64_t>(size.QuadPart);
}

Status File::ReadAt(uint64_t offset, MutableBytes target) const {
  for (DWORD count = 0; !target.empty(); offset += count, target = target.subspan(count)) {
    OVERLAPPED place = At(offset);
    const auto wanted = static_cast<DWORD>(std::min(target.size(), kMostBytesAtOnce));
    if (::ReadFile(HandleOf(descriptor_), target.data(), wanted, &count, &place) == 0 &&
        ::GetLastError() != ERROR_HANDLE_EOF)
      return FileError("read", path_, LastError());
    if (count == 0) return DataLoss("{} ends early, at byte {}", ToUtf8(path_), offset);
  }
  return {};
}

Status File::WriteAt(uint64_t offset, ByteView bytes) const {
  for (DWORD count = 0; !bytes.empty(); offset += count, bytes = bytes.subspan(count)) {
    OVERLAPPED place = At(offset);
    const auto wanted = static_cast<DWORD>(std::min(bytes.size(), kMostBytesAtOnce));
    if (::WriteFile(HandleOf(descriptor_), bytes.data(), wanted, &count, &place) == 0)
      return FileError("write", path_, LastError());
  }
  return {};
}

Status File::Truncate(uint64_t size) const {
  FILE_END_OF_FILE_INFO end{};
  end.EndOfFile.QuadPart = static_cast<LONGLONG>(size);
  if (::SetFileInformationByHandle(HandleOf(descriptor_), FileEndOfFileInfo, &end, sizeof(end)) ==
      0)
    return FileError("write", path_, LastError());
  return {};
}

Status File::Sync() const {
  if (::FlushFileBuffers(HandleOf(descriptor_)) == 0) return FileError("sync", path_, LastError());
  return {};
}

Result<bool> File::TryLock(bool shares) const {
  OVERLAPPED place = At(0);
  const DWORD flags = LOCKFILE_FAIL_IMMEDIATELY | (shares ? 0 : LOCKFILE_EXCLUSIVE_LOCK);
  if (::LockFileEx(HandleOf(descriptor_), flags, 0, 1, 0, &place) != 0) return true;
  if (::GetLastError() == ERROR_LOCK_VIOLATION) return false;
  return FileError("lock", path_, LastError());
}

Status MakeDirectories(const Path& path) {
  std::error_code error;
  create_directories(path, error);
  return error ? FileError("create the folder", path, error) : Status();
}

// NTFS journals its folders, and a rename is written through.
Status SyncDirectory(const Path& /*path*/) { return {}; }

Result<bool> IsPresent(const Path& path) {
  std::error_code error;
  const bool is_present = exists(path, error);
  if (error) return FileError("examine", path, error);
  return is_present;
}

// A file that is still open keeps its name until it is closed, so it is first given another.
void Discard(const Path& path) {
  const Path away = DraftNameIn(ParentOf(path));
  std::error_code ignored;
  remove_all(RenameFile(path, away) ? path : away, ignored);
}

}  // namespace fedpress
