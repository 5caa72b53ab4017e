// The part of a state folder that has the published models. They are further names of checkpoints,
// so they take no disk of their own while those exist, and outlast their pruning.

#ifndef FEDPRESS_SERVER_STORAGE_PUBLISHED_FOLDER_H_
#define FEDPRESS_SERVER_STORAGE_PUBLISHED_FOLDER_H_

#include <utility>

#include "core/file.h"
#include "server/storage/records.h"

namespace fedpress {

inline constexpr const char* kPublishedFolder = "published";
inline constexpr const char* kPublishedRecordFile = "published.json";  // Within that.

class PublishedFolder {
 public:
  explicit PublishedFolder(Path state_folder) : state_folder_(std::move(state_folder)) {}

  // An empty record if nothing has been published.
  Result<PublishedRecord> Read() const;

  // Gives a master its name here, unless it has one. Fails with kNotFound if it has been pruned.
  Result<StoredFile> Keep(const StoredFile& master) const;

  // Replaces the record durably, and then drops the models that it does not name.
  Status Write(const PublishedRecord& record) const;

 private:
  Path folder() const { return state_folder_ / kPublishedFolder; }

  Path state_folder_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_STORAGE_PUBLISHED_FOLDER_H_
