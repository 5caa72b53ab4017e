#ifndef FEDPRESS_CLIENT_SESSION_ROUND_LIMIT_H_
#define FEDPRESS_CLIENT_SESSION_ROUND_LIMIT_H_

#include <cstdint>

#include "client/session/state_folder.h"
#include "fedpress/client.h"

namespace fedpress::internal {

// Counts the updates that a client has made, and holds it to max_rounds. The count takes nothing
// from the server, neither a job's id nor a round's number nor a receipt, so no server can lower
// it. It is kept without a limit too, so that a limit set later covers the earlier rounds.
class RoundLimit {
 public:
  // Both arguments must outlive this.
  RoundLimit(const ClientOptions& options, const StateFolder& folder);

  // Fails if there is a limit and the count cannot be read.
  Result<bool> IsReached() const;

  // Counts one more update, durably. Unless this succeeds, the update must not leave the client.
  Status CountUpdate();

  // Why a client that has reached its limit takes no further part.
  Status Refusal() const;

 private:
  Result<uint64_t> ReadCount() const;
  Status Increment();

  const ClientOptions& options_;
  const StateFolder& folder_;
  uint64_t counted_ = 0;  // The last count that this run has set.
};

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_SESSION_ROUND_LIMIT_H_
