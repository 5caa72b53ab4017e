// From a closed round to the commit that ends it.

#ifndef FEDPRESS_SERVER_ROUND_CLOSER_H_
#define FEDPRESS_SERVER_ROUND_CLOSER_H_

#include "server/job_parts.h"

namespace fedpress {

// The disk for the next commit.
Result<Reservation> ReserveCommit(const JobParts& parts);

// Combines the head version's spool. A round without a usable result gives a commit too, with the
// failure in its record. Fails with kDataLoss if the spool is damaged; nothing is lost by any
// other.
Result<PreparedCommit> CloseRound(const JobParts& parts, Reservation reservation,
                                  const Lobby::Progress& closed, const KeepWaiting& keep_waiting);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_ROUND_CLOSER_H_
