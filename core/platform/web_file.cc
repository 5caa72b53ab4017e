// Files in WebAssembly, which JavaScript keeps: in IndexedDB in a browser, and on disk under Node.
// The host answers each request with a number that is not negative, or with minus an errno.

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <string>

#include "core/errors.h"
#include "core/platform/fiber.h"
#include "core/platform/file_system.h"
#include "core/text.h"

namespace fedpress {
namespace {

std::error_code ErrorIn(double answer) {
  return answer < 0 ? Errno(static_cast<int>(-answer)) : std::error_code();
}

Result<uint64_t> Checked(double answer, std::string_view action, const Path& path) {
  if (answer < 0) return FileError(action, path, ErrorIn(answer));
  return static_cast<uint64_t>(answer);
}

}  // namespace

int OpenDescriptor(const Path& path, OpenMode mode, Access /*access*/, std::error_code& error) {
  const double answer = AskHost("open", path.c_str(), mode);
  error = ErrorIn(answer);
  return static_cast<int>(answer);
}

void CloseDescriptor(int descriptor) { AskHost("close", descriptor); }

std::error_code RenameFile(const Path& from, const Path& to) {
  return ErrorIn(AskHost("rename", from.c_str(), to.c_str()));
}

bool IsSpecialFile(const Path& /*path*/) { return false; }

// JavaScript has resolved it.
Path Absolute(const Path& path) { return path; }

Result<uint64_t> File::Size() const {
  return Checked(AskHost("size", descriptor_), "examine", path_);
}

Status File::ReadAt(uint64_t offset, MutableBytes target) const {
  const double answer = AskHost("read", descriptor_, offset, target.data(), target.size());
  ASSIGN_OR_RETURN(const uint64_t count, Checked(answer, "read", path_));
  if (count == target.size()) return {};
  return DataLoss("{} ends early, at byte {}", ToUtf8(path_), offset + count);
}

Status File::WriteAt(uint64_t offset, ByteView bytes) const {
  const double answer = AskHost("write", descriptor_, offset, bytes.data(), bytes.size());
  return Checked(answer, "write", path_).status();
}

Status File::Truncate(uint64_t size) const {
  const double answer = AskHost("truncate", descriptor_, size);
  return Checked(answer, "write", path_).status();
}

Status File::Sync() const { return Checked(AskHost("sync", descriptor_), "sync", path_).status(); }

Result<bool> File::TryLock(bool /*shares*/) const {
  ASSIGN_OR_RETURN(const uint64_t is_held, Checked(AskHost("lock", descriptor_), "lock", path_));
  return is_held != 0;
}

Result<std::string> ReadFile(const Path& path, size_t max_bytes) {
  ASSIGN_OR_RETURN(const File file, File::Open(path));
  ASSIGN_OR_RETURN(const uint64_t size, file.Size());
  if (size > max_bytes) return TooLarge(path, max_bytes);
  std::string contents(static_cast<size_t>(size), '\0');
  RETURN_IF_ERROR(file.ReadAt(0, std::as_writable_bytes(std::span(contents))));
  return contents;
}

Status MakeDirectories(const Path& path) {
  return Checked(AskHost("makeFolder", path.c_str()), "create the folder", path).status();
}

Status SyncDirectory(const Path& path) {
  return Checked(AskHost("syncFolder", path.c_str()), "sync", path).status();
}

Result<std::vector<Path>> ListDirectory(const Path& path) {
  char* names = nullptr;  // With slashes between them, in memory from malloc.
  RETURN_IF_ERROR(Checked(AskHost("list", path.c_str(), &names), "list", path).status());
  const std::unique_ptr<char, decltype(&std::free)> owner(names, std::free);
  std::vector<Path> entries;
  for (const std::string_view name : Split(names, '/')) {
    if (!name.empty()) entries.push_back(path / name);
  }
  return entries;
}

Result<bool> IsPresent(const Path& path) {
  ASSIGN_OR_RETURN(const uint64_t is_present,
                   Checked(AskHost("exists", path.c_str()), "examine", path));
  return is_present != 0;
}

void Discard(const Path& path) { AskHost("remove", path.c_str()); }

}  // namespace fedpress
