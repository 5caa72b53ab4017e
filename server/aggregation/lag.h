// Keeps patches at a low rate from making training overshoot.
//
// Clients train on the reference, which lags behind the master by all that patches have yet to
// carry. They cannot see that part, so they propose it again in each round that it waits, and the
// master piles the copies up. If local training goes a good part of the way to its optimum, the
// pile overshoots, further each time. The sign of that is reversal: the next round's step undoes a
// share of the last patch. So the master forgets part of the lag in proportion to the reversal, and
// to how much the patches leave out. While training presses on in one direction, nothing is
// forgotten.

#ifndef FEDPRESS_SERVER_AGGREGATION_LAG_H_
#define FEDPRESS_SERVER_AGGREGATION_LAG_H_

#include <optional>

#include "server/storage/store.h"

namespace fedpress {

// The share of master minus reference that the next round takes out of the master.
double ShareOfLagToForget(const std::optional<PatchChain>& chain);

// The running mean of the reversal, after a round whose step has undone this share of the patch.
double NextReversal(const std::optional<PatchChain>& chain, double undone);

struct Lag {
  // Of the store's head. Without a reference that can be read, there is nothing to forget.
  static Lag Of(const Store& store);

  MappedModel reference;
  double share_to_forget = 0;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_AGGREGATION_LAG_H_
