#ifndef FEDPRESS_SERVER_BACKUP_BACKUP_FOLDER_H_
#define FEDPRESS_SERVER_BACKUP_BACKUP_FOLDER_H_

#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/file.h"

namespace fedpress {

// A folder that gets its name only when it is whole and synced. Only its owner may enter it. It
// ends with SHA256SUMS, which `sha256sum --check` reads. All names are relative to it.
class BackupFolder {
 public:
  // Fails if anything but an empty folder has that name.
  static Result<BackupFolder> Create(const Path& destination);

  bool Has(const Path& name) const { return sums_.contains(name); }

  // With its permissions. Fails with kDataLoss unless the copy has `sha256`, if that is given.
  Status Copy(const File& source, const Path& name, const std::string& sha256 = "");
  Status CopyIfPresent(const Path& source, const Path& name, const std::string& sha256 = "");
  Status Write(const Path& name, std::string_view text);

  // Takes back all that lies under `name`.
  void Drop(const Path& name);

  std::vector<std::string>& warnings() { return warnings_; }  // Of what it lacks.

  // Returns the bytes in it.
  Result<uint64_t> Finish();

 private:
  BackupFolder(ScratchFolder draft, Path destination)
      : draft_(std::move(draft)), destination_(std::move(destination)) {}

  Result<File> CreateFile(const Path& name);

  ScratchFolder draft_;
  Path destination_;
  std::map<Path, std::string> sums_;
  std::vector<std::string> warnings_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_BACKUP_BACKUP_FOLDER_H_
