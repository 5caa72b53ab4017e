// One patch in place of all those that a client has missed.
//
// Successive patches move a layer along much the same directions, so their sum can be coded in far
// fewer bytes than they take. It is made from the stored patches alone, so it is the same for every
// client that holds a version, after a restart and on a relay, and needs no state for a client.
//
// The price is drift: what it leaves out stays missing from the client's copy, and training makes
// up for that in the master. It is harmless while it is small beside what a round moves. So clients
// keep its sum, and start afresh once the rounds have become too small for it.

#ifndef FEDPRESS_SERVER_TRANSFER_CATCH_UPS_H_
#define FEDPRESS_SERVER_TRANSFER_CATCH_UPS_H_

#include <map>
#include <memory>
#include <span>

#include "core/mutex.h"
#include "server/transfer/patcher.h"

namespace fedpress {

using Patches = std::span<const std::shared_ptr<const Patch>>;

// The catch-up patches to one edition, each made on first use. Thread-safe.
class CatchUps {
 public:
  // The number of missed patches that stands for a client with the first model, once the chain no
  // longer reaches back to that.
  static constexpr size_t kFromFirstModel = SIZE_MAX;

  // Both references must outlive this. `round` is the one that has led to the edition.
  CatchUps(const Edition& edition, const PatchEncoder& encoder, uint32_t round, uint64_t seed);

  // For a client that has missed the edition's last `missed` patches. Null if none would be much
  // smaller than those.
  Result<std::shared_ptr<const Patch>> For(size_t missed);

  // Whether For would return at once.
  bool IsReady(size_t missed) const;

  // The squared norm that a client's drift may have.
  double most_drift() const { return most_drift_; }

 private:
  bool CanHelp(size_t missed) const;
  Result<std::shared_ptr<const Patch>> Make(size_t missed) const;
  Result<std::vector<Mapping>> SumOf(Patches patches) const;

  const Edition& edition_;
  const PatchEncoder& encoder_;
  const uint32_t round_;
  const uint64_t seed_;
  double bits_ = 0;  // The most that a patch has for a value in `lowrank`.
  double most_drift_ = 0;

  Mutex making_mutex_;   // So that clients who come together wait for one encode.
  mutable Mutex mutex_;  // Never held during an encode.
  std::map<size_t, std::shared_ptr<const Patch>> made_ FEDPRESS_GUARDED_BY(mutex_);
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSFER_CATCH_UPS_H_
