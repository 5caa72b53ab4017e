#include "server/storage/spare_files.h"

#include <string>
#include <system_error>
#include <utility>

namespace fedpress {

void SpareFiles::Keep(const std::vector<Path>& files, const Path& epoch_folder) {
  Drop();
  Result<ScratchFolder> folder = ScratchFolder::Create(epoch_folder);
  if (!folder.ok()) return;
  const MutexLock lock(mutex_);
  folder_.emplace(*std::move(folder));
  for (const Path& file : files) {
    Path spare = folder_->path() / std::to_string(files_.size());
    std::error_code error;
    rename(file, spare, error);
    if (!error) files_.push_back(std::move(spare));
  }
}

void SpareFiles::Drop() {
  const MutexLock lock(mutex_);
  files_.clear();
  folder_.reset();
}

Result<DraftFile> SpareFiles::Draft(const Path& destination) {
  MutexLock lock(mutex_);
  if (files_.empty()) {
    lock.Unlock();
    return DraftFile::Create(destination);
  }
  Result<DraftFile> draft = DraftFile::Reuse(files_.back(), destination);
  files_.pop_back();
  return draft.ok() ? std::move(draft) : DraftFile::Create(destination);
}

}  // namespace fedpress
