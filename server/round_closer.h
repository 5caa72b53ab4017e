// From a closed round to the commit that ends it.

#ifndef FEDPRESS_SERVER_ROUND_CLOSER_H_
#define FEDPRESS_SERVER_ROUND_CLOSER_H_

#include "server/cluster/relay_desk.h"
#include "server/job_parts.h"
#include "server/privacy/participation.h"
#include "server/privacy/secure_desk.h"

namespace fedpress {

// The disk for the next commit.
Result<Reservation> ReserveCommit(const JobParts& parts);

struct ClosedRound {
  Lobby::Progress progress;
  Time began;
  const Participation& participation;
  std::optional<SecureSum> secure;
  Relayed relayed;
};

// Combines the head version's spool. A round without a usable result gives a commit too, with the
// failure in its record. Fails with kDataLoss if the spool is damaged; nothing is lost by any
// other.
Result<PreparedCommit> CloseRound(const JobParts& parts, Reservation reservation,
                                  const ClosedRound& closed, const KeepWaiting& keep_waiting);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_ROUND_CLOSER_H_
