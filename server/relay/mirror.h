#ifndef FEDPRESS_SERVER_RELAY_MIRROR_H_
#define FEDPRESS_SERVER_RELAY_MIRROR_H_

#include <set>
#include <stop_token>
#include <string>
#include <utility>

#include "server/relay/root.h"
#include "server/storage/snapshot.h"

namespace fedpress {

// A relay's copies of the root's files, under their own paths.
class Mirror {
 public:
  // Locks the relay's state folder against other relays, and refuses a job's.
  static Result<Mirror> Open(const Path& state_dir);

  const Path& folder() const { return folder_; }

  // Copies what it lacks of that commit, checks it, and drops the files of others.
  Result<Snapshot> Fetch(const std::string& commit, Root& root, const std::stop_token& stop);

 private:
  Mirror(Path folder, File lock) : folder_(std::move(folder)), lock_(std::move(lock)) {}

  Status Copy(const StoredFile& file, Root& root, const std::stop_token& stop);

  Path folder_;
  File lock_;
  std::set<std::string> checked_;  // Hashes.
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_RELAY_MIRROR_H_
