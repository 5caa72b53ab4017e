// Finding commits by their files' names, where a damaged file has broken the chain of hashes that
// leads to them. Such a record has no hash to be checked against, but its models still do.

#ifndef FEDPRESS_SERVER_STORAGE_RECORD_SEARCH_H_
#define FEDPRESS_SERVER_STORAGE_RECORD_SEARCH_H_

#include <cstdint>
#include <optional>
#include <string>

#include "core/file.h"
#include "server/storage/records.h"

namespace fedpress {

struct StoredCommit {
  StoredFile file;
  Commit commit;
};

// The commit that was written last, of those that parse and are not the file `damaged`.
Result<std::optional<StoredCommit>> FindNewestCommit(const Path& folder,
                                                     const std::string& damaged);

// The newest ancestor of `child` that can be read, given that the file of its parent cannot.
Result<std::optional<StoredCommit>> FindNewestAncestor(const Path& folder, const Commit& child);

// The highest round past `intact` that seems to have been committed after it, though no record of
// it can be read; or 0.
Result<uint32_t> FindHighestLostRound(const Path& folder, const Commit& intact);

// A version has a spool from when it becomes current until the next one does.
Result<bool> HasSpool(const Path& folder, uint64_t version);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_STORAGE_RECORD_SEARCH_H_
