// Uploads that go on after the server has restarted. Beside an upload's draft lies a bookmark,
// which says whose it is and how far it has come. Neither is synced, since nothing was
// acknowledged; the bookmark's digest shows whether the draft has survived. Any failure only starts
// an upload over.

#ifndef FEDPRESS_SERVER_STORAGE_UNFINISHED_UPLOADS_H_
#define FEDPRESS_SERVER_STORAGE_UNFINISHED_UPLOADS_H_

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "compression/frame.h"
#include "core/file.h"
#include "core/mutex.h"

namespace fedpress {

// Names one update, in any run of the server.
struct UploadKey {
  static UploadKey Of(uint64_t version, const std::string& client, uint64_t update_id,
                      uint64_t manifest_id);
  auto operator<=>(const UploadKey&) const = default;

  uint64_t version = 0;
  std::array<char, 32> rest{};  // A hash.
};

// It goes when this does, unless it is left.
class Bookmark {
 public:
  Bookmark(const Path& draft, const UploadKey& key);
  Bookmark(const Bookmark&) = delete;
  ~Bookmark();

  // Each record of the draft is added in turn. Write says that they take up its first `bytes`.
  void Add(const ChunkRecord& record);
  void Write(uint64_t bytes);

  // Leaves it for a later run to find. False if it was never written.
  bool Leave() { return std::exchange(is_written_, false); }

 private:
  const Path path_;
  const UploadKey key_;
  uint64_t digest_ = 0;
  bool is_written_ = false;
};

// What earlier runs have left. Thread-safe.
class UnfinishedUploads {
 public:
  // Moves them into this run's epoch.
  void Adopt(const std::vector<Path>& earlier_epochs, const Path& epoch);

  // The records that had arrived, if any. The files go. They are copied and not continued, since a
  // deposed leader may still have them open.
  Mapping Take(const UploadKey& key);

  void KeepOnly(const std::set<uint64_t>& versions);

 private:
  Mutex mutex_;
  std::map<UploadKey, Path> bookmarks_ FEDPRESS_GUARDED_BY(mutex_);
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_STORAGE_UNFINISHED_UPLOADS_H_
