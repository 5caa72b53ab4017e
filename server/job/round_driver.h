#ifndef FEDPRESS_SERVER_JOB_ROUND_DRIVER_H_
#define FEDPRESS_SERVER_JOB_ROUND_DRIVER_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "fedpress/status.h"
#include "server/storage/records.h"

namespace fedpress {

// What moves a server from round to round: the job's own loop or, on a relay, the root.
class RoundDriver {
 public:
  using Loop = std::function<void(const std::stop_token&)>;

  virtual ~RoundDriver() = default;

  // Opens the next round, with the updates that earlier runs accepted for it.
  virtual Status Recover() = 0;

  // What has to run from then on, each on a thread of the host's. `address` is for `fedpress
  // status` to show.
  virtual std::vector<Loop> Loops(const std::string& address) = 0;

  // The rest are thread-safe.

  virtual LiveStatus status() const = 0;

  // Fails with kUnavailable while clients had better go elsewhere. It answers from memory.
  virtual Status CheckServing() const = 0;

  // Fails unless what this server has synced is sure to count. It must succeed after an update is
  // synced, and before its client hears any verdict.
  virtual Status Confirm() = 0;

  virtual void NoteStored(uint64_t /*version*/, const Participant& /*from*/) {}

  // The id of the client's update on `version`, whose round is over, if it was counted.
  virtual Result<std::optional<uint64_t>> FindUpdate(uint64_t version,
                                                     const std::string& client) = 0;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_JOB_ROUND_DRIVER_H_
