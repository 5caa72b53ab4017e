#ifndef FEDPRESS_SERVER_ENROLMENT_LEDGER_H_
#define FEDPRESS_SERVER_ENROLMENT_LEDGER_H_

#include <array>
#include <cstdint>
#include <ctime>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/file.h"
#include "core/mutex.h"
#include "server/enrolment/invitation.h"
#include "server/storage/lease.h"

namespace fedpress {

// Which keys have used each invitation. A use takes 32 bytes on disk and about 20 in memory, until
// a month after its invitation has expired. docs/reference/formats.md has the format.
//
// Each run writes only a file of its own, so a leader that has been deposed cannot damage what its
// successor writes. Thread-safe.
class Ledger {
 public:
  // Gathers the files of earlier runs into one. `lease` is null for a server that has the folder
  // to itself, and must outlive this.
  static Result<std::unique_ptr<Ledger>> Open(const Path& folder, Lease* lease, std::time_t now);

  // Counts the key, unless it has used this invitation before, and returns how many keys have. By
  // then every later leader will know of it. Fails with kUnauthenticated if no use is left.
  Result<uint64_t> Use(const Invitation& invitation, const DeviceKey& key);

  // Records that Open() could not read. Each lets one more key use its invitation.
  size_t damaged_records() const { return damaged_records_; }

 private:
  using InvitationId = std::array<char, 8>;
  using KeyId = std::array<char, 16>;
  struct Record;

  // Most are in a sorted array, which takes a third of a tree's memory.
  struct Keys {
    bool Has(const KeyId& key) const;
    void Add(const KeyId& key);
    uint64_t size() const { return settled.size() + recent.size(); }

    uint32_t last_day = 0;
    std::vector<KeyId> settled;
    std::set<KeyId> recent;
  };

  Ledger(File file, Lease* lease) : file_(std::move(file)), lease_(lease) {}

  Status Gather(const std::vector<Path>& files, std::time_t now);
  Status Load(const Path& path, std::time_t now) FEDPRESS_REQUIRES(mutex_);
  Status Flush();

  const File file_;
  Lease* const lease_;
  size_t damaged_records_ = 0;

  Mutex disk_mutex_;  // One thread syncs for all that are waiting. It is taken first.
  uint64_t file_bytes_ FEDPRESS_GUARDED_BY(disk_mutex_) = 0;

  Mutex mutex_;
  std::map<InvitationId, Keys> uses_ FEDPRESS_GUARDED_BY(mutex_);
  std::string unsynced_ FEDPRESS_GUARDED_BY(mutex_);  // Records.
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_ENROLMENT_LEDGER_H_
