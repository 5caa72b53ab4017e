// Files, with failures that name the path and the system's reason. core/platform has the system's
// part; what only the server needs is there for Linux alone.

#ifndef FEDPRESS_CORE_FILE_H_
#define FEDPRESS_CORE_FILE_H_

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "core/bytes.h"
#include "fedpress/status.h"

namespace fedpress {

using Path = std::filesystem::path;

// Windows would otherwise use its code page.
std::string ToUtf8(const Path& path);
Path PathFromUtf8(std::string_view text);

enum class Access : uint8_t { kShared, kOwnerOnly };
enum class OpenMode : uint8_t { kRead = 0, kCreate = 1, kOpenOrCreate = 2 };

// A whole file in the address space, read-only. Copies share the mapping, which outlives the
// file's name.
struct Mapping {
  ByteView bytes;
  std::shared_ptr<const void> owner;
};

// An open file. Threads may read and write different ranges at once.
class File {
 public:
  static Result<File> Open(const Path& path);                                     // To read.
  static Result<File> Create(const Path& path, Access access = Access::kShared);  // Must be new.
  static Result<File> OpenOrCreate(const Path& path);

  // A file in `directory` that has no name, so that it vanishes with its last user or a crash.
  static Result<File> CreateUnnamed(const Path& directory);

  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  ~File();

  const Path& path() const { return path_; }
  Result<uint64_t> Size() const;
  Result<Mapping> Map() const;

  // Fails with kDataLoss if the file ends early.
  Status ReadAt(uint64_t offset, MutableBytes target) const;
  Status WriteAt(uint64_t offset, ByteView bytes) const;

  // Takes `size` bytes of disk now, so that later writes cannot run out of it.
  Status Allocate(uint64_t size) const;
  Status Truncate(uint64_t size) const;
  // Starts the writing that Sync will wait for.
  void BeginSync() const;
  Status Sync() const;

  // Takes a lock that lasts while this object does; false if another has it, unless both share.
  Result<bool> TryLock(bool shares = false) const;
  Result<bool> IsLockedByAnother() const;

 private:
  static Result<File> OpenAs(const Path& path, OpenMode mode, Access access);
  File(int descriptor, Path path) : descriptor_(descriptor), path_(std::move(path)) {}

  int descriptor_;
  Path path_;
};

// A file that gets its name only when it is whole, and leaves nothing behind otherwise.
class DraftFile {
 public:
  static constexpr std::string_view kExtension = ".draft";

  static Result<DraftFile> Create(const Path& destination, Access access = Access::kShared);
  // The same in a file that is no longer needed. What is not overwritten stays in it.
  static Result<DraftFile> Reuse(const Path& spare, const Path& destination);

  DraftFile(DraftFile&& other) noexcept;
  DraftFile& operator=(DraftFile&&) = delete;
  ~DraftFile();

  const File& file() const { return file_; }
  const Path& destination() const { return destination_; }

  // Syncs the contents, replaces the destination, and syncs that change.
  Status Publish();

  // Replaces the destination, with no promise about a crash.
  Status Rename();

  // Leaves the draft where it is, for a later run to find.
  void Leave() { is_draft_ = false; }

  // Chooses another folder, on the same file system, for the destination.
  void Redirect(const Path& folder) { destination_ = folder / destination_.filename(); }

 private:
  DraftFile(File file, Path destination)
      : file_(std::move(file)), destination_(std::move(destination)) {}

  File file_;
  Path destination_;
  bool is_draft_ = true;
};

// A new folder that goes, with all in it, when this does.
class ScratchFolder {
 public:
  static Result<ScratchFolder> Create(const Path& parent);

  ScratchFolder(ScratchFolder&& other) noexcept : path_(std::exchange(other.path_, {})) {}
  ScratchFolder& operator=(ScratchFolder&&) = delete;
  ~ScratchFolder();

  const Path& path() const { return path_; }

 private:
  explicit ScratchFolder(Path path) : path_(std::move(path)) {}

  Path path_;
};

// Reads to the end, from a pipe too. Refuses more than `max_bytes`.
Result<std::string> ReadFile(const Path& path, size_t max_bytes);

// Replaces the file in one durable step.
Status WriteFile(const Path& path, std::string_view contents, Access access = Access::kShared);

// Gives the file `from` the name `to`, in the same folder and in one durable step.
Status ReplaceWith(const Path& to, const Path& from);

// The path as it is meant now, whatever the working folder becomes.
Path Absolute(const Path& path);

// Creates the directory and its missing parents, durably.
Status MakeDirectories(const Path& path);
Status SyncDirectory(const Path& path);

// The entries in order of name; none if the directory does not exist.
Result<std::vector<Path>> ListDirectory(const Path& path);
// For tidying up, which can wait: none if they cannot be listed.
std::vector<Path> EntriesOf(const Path& folder);

// Fails if the system cannot tell.
Result<bool> IsPresent(const Path& path);
// False only if nothing is there. For callers that go on to use the file, and so meet any other
// failure; or that would delete something if it were gone.
bool Exists(const Path& path);

// Takes away all rights but the owner's.
Status RestrictToOwner(const Path& path);

// Gives the file to the owner of `other`, if this process may. For an operator's commands, so that
// a server that runs as another user can read what they write.
void MatchOwner(const Path& path, const Path& other);

// Removes a file or tree that nothing needs. Failing to do so costs only disk, so it is ignored.
void Discard(const Path& path);
// The same for the drafts and scratch folders that a crash has left in `folder`.
void DiscardDrafts(const Path& folder);

}  // namespace fedpress

#endif  // FEDPRESS_CORE_FILE_H_
