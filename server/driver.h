#ifndef FEDPRESS_SERVER_DRIVER_H_
#define FEDPRESS_SERVER_DRIVER_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "server/served_version.h"
#include "server/store/records.h"

namespace fedpress {

// What moves a coordinator from round to round: the job's own loop, or on a relay, the root.
class Driver {
 public:
  virtual ~Driver() = default;

  // Opens the next round with the updates that earlier runs accepted for it.
  virtual Status Recover() = 0;
  // Starts a thread, after Recover(). `address` is for `fedpress status` to show.
  virtual void Start(std::string address) = 0;

  // The rest are thread-safe.
  virtual std::shared_ptr<ServedVersion> served() const = 0;
  virtual LiveStatus status() const = 0;
  virtual Result<Rollback> RollBack(uint32_t round) = 0;

  // Fails with kUnavailable while clients had better go elsewhere. It asks nobody.
  virtual Status CheckServing() const = 0;
  // Must succeed after an update is synced, and before its client hears any verdict.
  virtual Status Confirm() = 0;

  virtual void NoteStored(uint64_t /*version*/, const Participant& /*from*/) {}
  // The id of the client's update on `version`, whose round is over, if it was counted.
  virtual Result<std::optional<uint64_t>> FindUpdate(uint64_t version,
                                                     const std::string& client) = 0;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_DRIVER_H_
