// From a round's spooled updates to the next master, in one pass.
//
// Workers take one chunk of the model at a time, and add every client's encoded piece of it into a
// float64 sum that stays in cache. So memory does not grow with clients; and since the order of
// addition is always that of the clients' names, neither arrival order nor thread count changes a
// bit of the result.

#ifndef FEDPRESS_SERVER_AGGREGATION_FOLD_H_
#define FEDPRESS_SERVER_AGGREGATION_FOLD_H_

#include <span>

#include "compression/manifest.h"
#include "core/model_file.h"
#include "core/thread_pool.h"
#include "server/store/spool.h"

namespace fedpress {

struct FoldInput {
  std::span<const TensorSlot> tensors;
  const ModelView& master;
  std::span<const SpooledUpdate> updates;  // In order of name.
  const CodecRegistry& registry;
};

// Federated averaging (McMahan et al. 2017), weighted by examples. Fails with kFailedPrecondition
// if the round has no usable result: no update has an example, or a value would leave its dtype's
// range. Any other failure is the disk's.
Status Fold(const FoldInput& input, const ModelWriter& next_master, ThreadPool& pool);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_AGGREGATION_FOLD_H_
