// From a round's spooled updates to the next master, in one pass.
//
// Workers take one chunk of the model at a time, and add every client's encoded piece of it into a
// float64 sum that stays in cache. So memory does not grow with clients.

#ifndef FEDPRESS_SERVER_AGGREGATION_FOLD_H_
#define FEDPRESS_SERVER_AGGREGATION_FOLD_H_

#include <functional>
#include <map>
#include <span>

#include "core/model_file.h"
#include "core/thread_pool.h"
#include "server/aggregation/lag.h"
#include "server/aggregation/strategy.h"

namespace fedpress {

// An update of weight 0 is left out. Under [privacy], weights are applied elsewhere or not at all.
double WeightOf(const Participant& from, const AggregationConfig& config);

// Gives each update its weight and scale, and leaves out those of weight 0. `participants` are
// those of `updates`, and get their norms if the job caps them.
Result<std::vector<Member>> Weigh(std::span<const SpooledUpdate> updates,
                                  std::span<Participant> participants,
                                  std::span<const TensorSlot> tensors,
                                  const AggregationConfig& config, const CodecRegistry& registry,
                                  uint32_t round, ThreadPool& pool);

// The tensors of the file that holds the strategy's state; none if it has no state.
std::map<std::string, TensorType> StateTypes(const Strategy& strategy,
                                             std::span<const TensorSlot> tensors);

struct FoldInput {
  const Strategy& strategy;
  const Cohort& cohort;
  std::span<const TensorSlot> tensors;
  const ModelView& master;
  const ModelView& state;  // Empty before the strategy's first step.
  Lag lag;
  ModelView given;  // The next values of those tensors that have been made elsewhere.

  // If given, it gives the combined change of each floating tensor, buffers included, in place of
  // the strategy. Buffers of other dtypes then keep their values.
  std::function<Status(const Piece&, std::span<double>)> change;
};

// Fails with kFailedPrecondition if a value would leave its dtype's range. Any other failure is the
// disk's.
Status Fold(const FoldInput& input, const ModelWriter& next_master, const ModelWriter* next_state,
            ThreadPool& pool);

// The same for some of the cohort's pieces.
Status FoldPieces(const FoldInput& input, std::span<const Piece> pieces,
                  const ModelWriter& next_master, const ModelWriter* next_state, ThreadPool& pool);

// The cohort as one update of its total weight: each sum, and of the other tensors the mean if they
// are floating, or else the maximum.
Status Condense(const Cohort& cohort, std::span<const TensorSlot> tensors,
                const ModelWriter& update, ThreadPool& pool);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_AGGREGATION_FOLD_H_
