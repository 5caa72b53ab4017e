#ifndef FEDPRESS_SERVER_STORAGE_SPARE_FILES_H_
#define FEDPRESS_SERVER_STORAGE_SPARE_FILES_H_

#include <optional>
#include <vector>

#include "core/file.h"
#include "core/mutex.h"

namespace fedpress {

// The files of the last round's spool, for the next round's updates to overwrite. That costs the
// kernel far less than finding new pages and blocks. Thread-safe.
class SpareFiles {
 public:
  // Takes these files out of their spool, in place of any that it has left.
  void Keep(const std::vector<Path>& files, const Path& epoch_folder);
  void Drop();

  // In a spare file if there is one, so it may hold old bytes.
  Result<DraftFile> Draft(const Path& destination);

 private:
  Mutex mutex_;
  std::optional<ScratchFolder> folder_ FEDPRESS_GUARDED_BY(mutex_);
  std::vector<Path> files_ FEDPRESS_GUARDED_BY(mutex_);
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_STORAGE_SPARE_FILES_H_
