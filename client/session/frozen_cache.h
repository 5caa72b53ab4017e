#ifndef FEDPRESS_CLIENT_SESSION_FROZEN_CACHE_H_
#define FEDPRESS_CLIENT_SESSION_FROZEN_CACHE_H_

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "client/session/state_folder.h"
#include "compression/manifest.h"

namespace fedpress::internal {

// Frozen tensors by content id, as the chunk records that brought them. They are in the state
// folder if there is one, and in memory otherwise. A client's jobs share them.
class FrozenCache {
 public:
  // `folder` must outlive this.
  explicit FrozenCache(const StateFolder& folder) : folder_(folder) {}

  bool Has(uint64_t id) const;

  // How much of a tensor that is not whole has arrived, in this run or an earlier one. Add can go
  // on at any of those chunks, or after them. The bytes are roughly those of the download.
  uint32_t HeldChunks(uint64_t id);
  uint64_t HeldBytes(uint64_t id) const;

  // Adds chunk number `index` of `count`. A tensor's chunks come together and in order.
  Status Add(uint64_t id, uint32_t index, uint32_t count, ByteView record);

  // Calls `visit` with each record, and last with no bytes. A damaged file is dropped.
  Status Read(uint64_t id, const std::function<Status(ByteView)>& visit);

  // The second keeps only the tensors that the first has noted for one of the folder's jobs.
  void NoteUse(uint64_t job_id, const Manifest& manifest);
  void DropUnused();

 private:
  // A tensor whose last chunk has not come. Its file outlives the app, but is synced only when
  // whole.
  struct Partial {
    uint64_t id;
    SharedFile file;
    std::vector<uint64_t> offsets;  // Of each record, and of their end.
  };

  Path PathOf(uint64_t id, std::string_view extension = ".tensor") const;
  void ReadPartial(uint64_t id);

  const StateFolder& folder_;
  std::map<uint64_t, std::vector<std::string>> in_memory_;
  std::map<uint64_t, std::set<uint64_t>> ids_by_job_;
  uint64_t arriving_id_ = 0;
  std::vector<std::string> arriving_;
  std::optional<Partial> partial_;
};

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_SESSION_FROZEN_CACHE_H_
