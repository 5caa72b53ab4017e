// Removing from the state folder what the job no longer needs.

#ifndef FEDPRESS_SERVER_STORAGE_HOUSEKEEPING_H_
#define FEDPRESS_SERVER_STORAGE_HOUSEKEEPING_H_

#include <deque>
#include <set>
#include <vector>

#include "core/file.h"
#include "server/storage/records.h"

namespace fedpress {

// Keeps the newest checkpoints, the first and the best; and the patch files of the newest chain.
class Pruner {
 public:
  // With `keep` = 0, every checkpoint stays.
  Pruner(Path folder, size_t keep) : folder_(std::move(folder)), keep_(keep) {}

  // For the commits that were there at the start, newest first.
  void AddEarlier(const Commit& commit);

  // For a commit that has become current; again once it has its evaluation.
  void AddNewest(const Commit& commit);

  void Prune();

  // Forgets all commits. Files of those that are not added again are never deleted.
  void Forget() { *this = Pruner(folder_, keep_); }

 private:
  Path folder_;
  size_t keep_;
  std::deque<std::set<Path>> checkpoints_;  // Oldest first. A failed round shares its parent's.
  std::set<Path> pinned_;
  std::set<Path> outdated_;
};

// Overwrites the file with zeros, and then deletes it.
void EraseSecret(const Path& path);
void DiscardSpool(const Path& spool);

// Moves the spools of the head into `epoch`, the only place where this run looks for them. So what
// a deposed leader writes afterwards is never seen, by this run or a later one.
Status AdoptSpools(const std::vector<Path>& earlier_epochs, const Path& epoch, const Commit& head);

// Removes what a crash leaves: drafts, spools that were not adopted, patch files outside the
// chain, the files of a commit that was never written, and epoch folders that hold nothing else.
void DropLeftovers(const Path& folder, const std::vector<Path>& earlier_epochs, const Commit& head);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_STORAGE_HOUSEKEEPING_H_
